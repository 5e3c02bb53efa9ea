"""Which modules can be one class: those whose written code is equal."""

from collections.abc import Hashable

from unonnx.codegen.emit.program import Field, Instance
from unonnx.codegen.source.code import Code, Size, render, walk
from unonnx.codegen.source.statements import Statement


def skeleton(instance: Instance) -> Hashable:
    """The code without its names and sizes. Equal skeletons can be one class."""
    numbers = {var: at for at, var in enumerate(dict.fromkeys(instance.variables()))}

    def text(code: Code) -> Hashable:
        # A function has no constructor to take sizes.
        sizes = [
            leaf.value for leaf in walk(code) if isinstance(leaf, Size) and instance.is_function
        ]
        return render(code, lambda var, borrows: f"<{numbers[var]} {borrows}>", "#"), *sizes

    def lines(body: list[Statement]) -> Hashable:
        return tuple(
            (s.kind, *map(numbers.get, s.targets), *map(text, s.codes), *map(lines, s.bodies))
            for s in body
        )

    def entry(item: Field) -> Hashable:
        members = [member for member, _ in item.runs] or item.members
        keys = [m.place.index for m in members] if item.form == "dict" else []
        return (
            item.name,
            item.access,
            item.form,
            *keys,
            *((m.type, m.is_chained, not m.condition, text(m.build)) for m in members),
        )

    signature = (*(var.annotation for var in instance.parameters), "->", *instance.results)
    return signature, tuple(map(entry, instance.fields)), lines(instance.body)
