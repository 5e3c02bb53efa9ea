"""A graph as text, for `--dump-graph`. It is for people, so its form may change."""

from collections.abc import Iterator

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Atom, Formula
from unonnx.codegen.ir.graph import Block, Model, Value

_SHOWN_ELEMENTS = 8
# A longer size gets a name. Spelled out, one that is built on others can double with each step.
_SHOWN_SIZE_LENGTH = 60


def graph_text(model: Model) -> str:
    printer = _Printer()
    lines = list(printer.block("graph", model.body))
    return "".join(f"{line}\n" for line in lines + printer.definitions)


class _Printer:
    def __init__(self) -> None:
        self._values: dict[Value, int] = {}
        self._symbols: dict[Atom, int] = {}
        self._functions: dict[Atom, str] = {}
        self.definitions: list[str] = []

    def block(self, title: str, block: Block) -> Iterator[str]:
        yield f"{title}({', '.join(map(self._declared, block.inputs))}):"
        for node in block.nodes:
            arguments = [*map(self._text, node.inputs)]
            arguments += (f"{key}={self._text(value)}" for key, value in node.attrs.items())
            results = ", ".join(map(self._declared, node.outputs)) or "_"
            source = f"  # {node.origin.name!a}" if node.origin.name else ""
            yield f"    {results} = {node.op}({', '.join(arguments)}){source}"
            for inner in node.blocks:
                yield from (f"        {line}" for line in self.block("block", inner))
        yield f"    return {', '.join(map(self._text, block.outputs))}"

    def _declared(self, value: Value) -> str:
        self._values[value] = len(self._values)
        return f"%{self._values[value]}: {self._type(value)}"

    def _type(self, value: Value) -> str:
        return f"{'list of ' * value.is_list}{value.dtype}{self._text(value.shape)}"

    def _text(self, item: object) -> str:
        if isinstance(item, Value):
            return f"%{self._values[item]}" if item in self._values else self._fixed(item)
        if isinstance(item, tuple | list):
            return f"[{', '.join(map(self._text, item))}]"
        if isinstance(item, Formula):
            products = (
                [str(factor)] * (factor != 1 or not atoms) + [*map(self._atom, atoms)]
                for atoms, factor in dims.terms(item)
            )
            return " + ".join("*".join(product) for product in products)
        return ascii(item) if isinstance(item, str) else str(item)

    def _fixed(self, value: Value) -> str:
        if value.sizes is not None:
            return self._text(value.sizes.tolist())
        assert value.constant
        if not value.is_weight and dims.less(_SHOWN_ELEMENTS, value.size) == 0:
            return self._text(value.constant.load().tolist())
        return f"{value.constant.name!a}: {self._type(value)}"

    def _atom(self, atom: Atom) -> str:
        if atom.args:
            return self._functions.get(atom) or self._functions.setdefault(atom, self._call(atom))
        label = atom.label if atom.label.isidentifier() else "n"
        return f"{label}${self._symbols.setdefault(atom, len(self._symbols))}"

    def _call(self, atom: Atom) -> str:
        text = f"{atom.kind}({', '.join(map(self._text, atom.args))})"
        if len(text) <= _SHOWN_SIZE_LENGTH:
            return text
        name = f"size#{len(self.definitions)}"
        self.definitions.append(f"{name} = {text}")
        return name
