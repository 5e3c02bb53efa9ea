"""How a crate gets its weights. The names are burn-onnx's, so that calling code carries over."""

from importlib import resources
from string import Template
from textwrap import indent
from typing import NamedTuple

from unonnx.codegen.emit.program import Program
from unonnx.options import LoadStrategy

_FOLDER = resources.files("unonnx.codegen.burn") / "template" / "loaders"
NEEDS_STD = '#[cfg(feature = "std")]\n'


class _Strategy(NamedTuple):
    templates: tuple[str, ...]
    # How a program loads the model, given a `device`. PATH stands for that of the weights.
    call: str


_STRATEGIES: dict[LoadStrategy, _Strategy] = {
    "file": _Strategy(("file", "bytes"), "Model::from_file(PATH, &device)"),
    "embedded": _Strategy(("embedded", "bytes"), "Model::from_embedded(&device)"),
    "bytes": _Strategy(
        ("bytes",), "Model::from_bytes(Bytes::from_bytes_vec(std::fs::read(PATH)?), &device)"
    ),
    "none": _Strategy((), "Model::new(&device).try_load_file(PATH)?"),
}


def weights_constant(program: Program) -> str:
    if program.options.load_strategy == "embedded":
        return ""
    return (
        "\n/// Where the weights are on the machine that builds this crate.\n"
        'pub const WEIGHTS_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/model.bpk");\n'
    )


def load_call(program: Program, path: str = '"model.bpk"') -> str:
    strategy = _STRATEGIES[program.options.load_strategy]
    call = strategy.call.replace("PATH", path)
    return call + (".widened()" if program.halved and not strategy.templates else "")


def load_imports(program: Program) -> str:
    """What `load_call` needs besides the model and the device."""
    needs = {"bytes": "use burn::tensor::Bytes;\n", "none": "use burn::module::Module;\n"}
    return needs.get(program.options.load_strategy, "")


def loader_items(program: Program) -> list[str]:
    """The `impl` blocks that follow the model."""
    options = program.options
    names = [*_STRATEGIES[options.load_strategy].templates, *["widened"] * bool(program.halved)]
    functions = Template("\n".join((_FOLDER / f"{n}.rs").read_text("utf-8") for n in names))
    text = functions.substitute(
        finish=".map(Self::widened)" if program.halved else "",
        weights="model.bpk" if options.single_file else "../model.bpk",
    )
    items = [f"impl Model {{\n{indent(text, '    ')}}}\n"] if names else []
    if options.load_strategy == "embedded":
        items.append(_default("Self::from_embedded(&Device::default())"))
    elif options.load_strategy == "file":
        path = (
            'std::path::Path::new(file!()).with_file_name("model.bpk")'
            if options.single_file
            else "WEIGHTS_FILE"
        )
        items.append(NEEDS_STD + _default(f"Self::from_file({path}, &Device::default())"))
    # An included file can't know what its host calls its features.
    return [item.replace(NEEDS_STD, "") if options.single_file else item for item in items]


def _default(body: str) -> str:
    return f"impl Default for Model {{\n    fn default() -> Self {{\n        {body}\n    }}\n}}\n"
