"""The layers are import-linter's to check. It doesn't follow a circle through an `__init__.py`."""

from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_in_a_circle():
    """Imports under TYPE_CHECKING and inside functions count."""
    graph = grimp.build_graph("unonnx", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # Its error names the circle.
    assert order.index("unonnx.codegen.ir.graph") < order.index("unonnx.codegen.compiler")
