"""The operator table, read from the registry. Run this module to print it as JSON."""

from typing import get_args

import onnx

from unonnx.codegen.frontend.classical.numbering import REWRITTEN
from unonnx.codegen.frontend.functions import has_standard_body
from unonnx.codegen.frontend.loading import OLDEST_OPSET
from unonnx.codegen.frontend.operators import OPERATORS
from unonnx.operators import OperatorSupport, OperatorTable
from unonnx.options import Target


def _is_supported(domain: str, name: str) -> bool:
    """Operators are translated into one core set that both targets print."""
    if (domain, name) in OPERATORS or (domain, name) in REWRITTEN:
        return True
    return onnx.defs.has(name, domain) and has_standard_body(onnx.defs.get_schema(name, domain))


def operator_table() -> OperatorTable:
    """Every operator of the default domain, and the supported ones of other domains."""
    standard = {("", schema.name) for schema in onnx.defs.get_all_schemas() if not schema.domain}
    items = [
        OperatorSupport(
            name=name,
            domain=domain,
            targets=dict.fromkeys(get_args(Target), _is_supported(domain, name)),
        )
        for domain, name in sorted(standard | OPERATORS.keys() | REWRITTEN)
    ]
    newest = onnx.defs.onnx_opset_version()
    return OperatorTable(oldest_opset=OLDEST_OPSET, newest_opset=newest, items=items)


if __name__ == "__main__":
    print(operator_table().model_dump_json())
