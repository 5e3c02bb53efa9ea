"""What a program that uses the model imports, besides the class."""

import re
from itertools import groupby

from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.dtypes import FLOAT32, INT64
from unonnx.codegen.ir.graph import Port
from unonnx.codegen.pytorch.heads import resizing
from unonnx.codegen.pytorch.syntax import dtype_name
from unonnx.codegen.pytorch.tracing import tracing
from unonnx.codegen.structure.examples import Example

_LOAD = '''def load(
    path: str | Path | None = None,
    device: str | torch.device = "cpu",
    dtype: torch.dtype | None = None,
) -> Model:
    """The model in eval mode, with the weights at `path` or else those beside this file."""
    with torch.device("meta"):
        model = Model()
{registering}\
{reading}\
{widening}\
{resizing}\
{assigning}\
'''
_MAPPING = """\
    weights = load_file(path or Path(__file__).with_name("weights.safetensors"))
"""
_COPYING = """\
    # Copied, since they are mapped from a file that may be overwritten.
    weights = {key: tensor.to(device, copy=True) for key, tensor in weights.items()}
    model.load_state_dict(weights, assign=True)
    return model.to(device, dtype).eval()
"""
_READING = """\
    weights = load_file(path or Path(__file__).with_name("weights.safetensors"), backend="pread")
"""
_PACKING = """\
    model.load_state_dict(weights, assign=True)
    del weights  # So that no more than one layer is ever in memory twice.
    for layer in model.to(device, dtype).modules():
        if isinstance(layer, BlockLinear):
            layer.pack()
    return model.eval()
"""
_WIDENING = """\
    weights = {key: x.float() if x.dtype == torch.float16 else x for key, x in weights.items()}
"""
# People read labels, so letters of any script stay, and signs that can't end a string.
_IN_WORDS = r"[\w !#-\[\]-~]"
# The bytes in one piece of a string, which has to fit a line.
_LONGEST_PIECE = 80


def entry_points(program: Program) -> list[str]:
    model = program.tree.model
    return [
        *_loading(program),
        _example_inputs(program.tree.usage.examples),
        "# What the ONNX file calls the arguments and results of `forward`.\n"
        f"INPUT_NAMES = {_names(model.inputs)}\nOUTPUT_NAMES = {_names(model.outputs)}\n"
        + "".join(
            f"\n# {description}\n{name} = {_tuple([_string(word, _IN_WORDS) for word in words])}\n"
            for name, description, words in model.vocabulary.constants()
        ),
    ]


def _loading(program: Program) -> list[str]:
    hooks, registering = tracing(program)
    is_packed = any(node.op == "block_linear" for node in program.tree.ownership.layers)
    load = _LOAD.format(
        registering=registering,
        resizing=resizing(program),
        reading=_READING if is_packed else _MAPPING,
        widening=_WIDENING if program.halved else "",
        assigning=_PACKING if is_packed else _COPYING,
    )
    return [*hooks, load]


def _tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _names(ports: list[Port]) -> str:
    return _tuple([_string(port.name) for port in ports])


def _string(text: str, plain: str = r"(?a)[\w ./:-]") -> str:
    pieces = [""]
    for character in text:
        if not re.fullmatch(plain, character):
            number = ord(character)
            character = f"\\u{number:04x}" if number < 2**16 else f"\\U{number:08x}"
        if len((pieces[-1] + character).encode()) > _LONGEST_PIECE:
            pieces.append("")
        pieces[-1] += character
    joined = " ".join(f'"{piece}"' for piece in pieces)
    return f"({joined})" if len(pieces) > 1 else joined


def _example_inputs(examples: list[Example]) -> str:
    items = []
    for text, alike in groupby(map(_argument, examples)):
        count = len(list(alike))
        items += [f"*({text} for _ in range({count}))"] if count > 2 else [text] * count
    kinds = "Tensor | list[Tensor]" if any(each.length for each in examples) else "Tensor"
    return (
        f"def example_inputs() -> tuple[{kinds}, ...]:\n"
        '    """Made-up arguments for `forward`."""\n'
        f"    return {_tuple(items)}\n"
    )


def _argument(example: Example) -> str:
    tensor = _tensor(example)
    return f"[{tensor} for _ in range({example.length})]" if example.length else tensor


def _tensor(example: Example) -> str:
    dtype, shape, fill, number, _ = example
    sizes, named = ", ".join(map(str, shape)) or "()", f", dtype={dtype_name(dtype)}"
    if_not_float, if_not_long = named * (dtype != FLOAT32), named * (dtype != INT64)
    if fill == "floats":
        return f"torch.rand({sizes}{if_not_float})"
    if fill == "integers":
        return f"torch.randint({number}, {shape}{if_not_long})"
    if fill == "positions":
        repeats = ", ".join(map(str, (*shape[:-1], 1)))
        return f"torch.arange({shape[-1]}{if_not_long})" + f".repeat({repeats})" * (len(shape) > 1)
    if number in (0, 1):
        return f"torch.{'ones' if number else 'zeros'}({sizes}{if_not_float})"
    return f"torch.full({shape}, {number}{if_not_long})"
