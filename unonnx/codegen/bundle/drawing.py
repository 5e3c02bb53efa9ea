"""Draw a program as it was written: its modules' steps, with repeated blocks folded into one."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby

from unonnx.codegen.bundle.graph_file import Drawing, Step
from unonnx.codegen.bundle.lines import Lines
from unonnx.codegen.emit.describe import type_text
from unonnx.codegen.emit.program import Field, Instance, Member, Program
from unonnx.codegen.ir.dims import Shape
from unonnx.codegen.ir.dtypes import DType
from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.source.source_map import SourceMap
from unonnx.codegen.structure.lockstep import Lockstep
from unonnx.codegen.structure.loops import Repeat
from unonnx.codegen.structure.modules import Call, Module
from unonnx.codegen.structure.optional_parts import OPTIONAL

# Gives values their numbers in one drawing. Weights and constants get none, and so no edge.
_Numbering = Callable[[Iterable[Value]], list[int]]


def draw(program: Program, source_map: SourceMap) -> Drawing:
    model = program.tree.model
    ports = [port.name for port in model.inputs], [port.name for port in model.outputs]
    return _Drawer(_Context(program, source_map), program.top, None).module(*ports)


class _Context:
    def __init__(self, program: Program, source_map: SourceMap) -> None:
        self.lines = Lines(source_map)
        self.type_text = cache(self._type_text)
        # A sequence has no class, so only the field that holds it leads to it.
        kinds, self.instances = set(program.kinds), dict[Module, Instance]()
        while kinds:
            for instance in (each for each in kinds.pop().instances if not each.is_absent):
                self.instances[instance.module] = instance
                children = (member.child for member in instance.members() if member.child)
                kinds |= {child.kind for child in children if child.module not in self.instances}

    @staticmethod
    def _type_text(dtype: DType, shape: Shape, is_list: bool) -> str:
        return f"list of {dtype}" if is_list else type_text(Value(dtype, shape))


class _Drawer:
    """Draws one instance. `line` is that of its call, which is all the code that a sequence has."""

    def __init__(self, context: _Context, instance: Instance, line: int | None) -> None:
        self._context, self._instance = context, instance
        self._line = line if instance.is_sequence else context.lines.of_class(instance.kind)
        members = [(entry, member) for entry in instance.fields for member in entry.members]
        self._layers = {member.node: member for _, member in members if member.node}
        self._children: dict[object, tuple[Field, Member]] = {}
        for entry, member in members:
            if member.child:
                # A module that runs several times has one member for all its passes.
                self._children.setdefault(member.child.module.scope.parent, (entry, member))
                self._children[member.child] = entry, member
        self._calls_seen = Counter[str]()

    def module(self, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Drawing:
        printed = self._instance.kind.instances[0]
        names = inputs or [var.name for var in printed.parameters]
        drawing = self._block(self._instance.block, names, outputs)
        drawing.line = self._line
        return drawing

    def _block(
        self, block: Block, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
    ) -> Drawing:
        numbers: dict[Value, int] = {}

        def number(values: Iterable[Value]) -> list[int]:
            return [numbers.setdefault(v, len(numbers)) for v in values if not v.is_free]

        def ports(values: Iterable[Value], names: Sequence[str]) -> list[tuple[str, int]]:
            name = iter(names)
            named = [(next(name, ""), value) for value in values]
            return [(text, at) for text, value in named for at in number([value])]

        given = ports(block.inputs, inputs)
        steps = [step for node in block.nodes for step in self._steps(node, number)]
        results = ports(block.outputs, outputs)
        made = {at for step in steps for at in step.outputs} | {at for _, at in given}
        given += [("", at) for at in numbers.values() if at not in made]
        _lend_lines(steps)
        types = [self._context.type_text(v.dtype, tuple(v.shape), v.is_list) for v in numbers]
        first = min((step.lines[0] for step in steps if step.lines), default=None)
        return Drawing(first, types, given, results, steps)

    def _steps(self, node: Node, number: _Numbering) -> Iterator[Step]:
        if isinstance(node, Call):
            step = self._call(node, self._line_of(node))
            step.inputs, step.outputs = number(node.operands), number(node.outputs)
            yield step
        elif isinstance(node, Repeat):
            yield from self._runs(node, number)
        elif isinstance(node, Lockstep):
            yield self._lockstep(node, number)
        elif node.op == OPTIONAL:
            for inner in node.blocks[0].nodes if node.attrs["is_present"] else ():
                yield from self._steps(inner, number)
        elif node.blocks:
            yield self._control(node, number)
        elif node.outputs:
            layer = self._layers.get(node)
            yield Step(
                layer.annotation.partition("<")[0] if layer else node.op,
                number(node.operands),
                number(node.outputs),
                layer.path if layer else "",
                self._context.lines.of_node(node, self._instance.kind),
                nodes=[node.origin.name] if node.origin.name else [],
            )

    def _held_as(self, call: Call) -> tuple[Field, Member] | None:
        child = self._context.instances[call.module]
        if child.is_function:
            return None
        return self._children.get(child) or self._children[call.module.scope.parent]

    def _line_of(self, call: Call) -> int | None:
        if self._instance.is_sequence:
            return self._line
        held = self._held_as(call)
        callee = held[0].access if held else self._context.instances[call.module].kind.name
        lines = self._context.lines.of_calls(self._instance.kind, callee)
        self._calls_seen[callee] += 1
        return lines[min(self._calls_seen[callee], len(lines)) - 1] if lines else None

    def _call(self, call: Call, line: int | None) -> Step:
        child, held = self._context.instances[call.module], self._held_as(call)
        return Step(
            "nn.Sequential" if child.is_sequence else child.kind.name,
            [],
            [],
            held[1].path if held else "",
            (line, line) if line else None,
            _Drawer(self._context, child, line).module(),
        )

    def _runs(self, loop: Repeat, number: _Numbering) -> Iterator[Step]:
        """A step for each run of calls that have the same code and the same shapes."""
        line = self._line_of(loop.calls[0])
        pairs = [(call, self._call(call, line)) for call in loop.calls]
        for _, alike in groupby(pairs, key=lambda pair: pair[1].inside):
            (first, step), *others = run = list(alike)
            last, final = run[-1]
            for _, other in others:
                assert step.inside and other.inside
                step.inside.absorb(other.inside)
            # Later runs take what is handed on from the run before them.
            links = zip(first.operands, loop.operands, loop.wiring, strict=True)
            handed = (own if isinstance(link, int) else given for own, given, link in links)
            starts = [*loop.operands, *filter(None, [loop.start])]
            step.inputs = number(starts if first is loop.calls[0] else handed)
            step.outputs = number(loop.outputs if last is loop.calls[-1] else last.outputs)
            step.name, step.count = _span(step.name, final.name), len(run)
            yield step

    def _lockstep(self, loop: Lockstep, number: _Numbering) -> Step:
        first = Block(nodes=loop.steps[0], outputs=[*loop.carried[0], *loop.collected])
        before = self._calls_seen.copy()
        inside = self._block(first)
        for nodes in loop.steps[1:]:
            self._calls_seen = before.copy()
            inside.absorb(self._block(Block(nodes=nodes)))
        inputs, outputs = number(dict.fromkeys(first.captures())), number(loop.outputs)
        return Step("loop", inputs, outputs, "", _start(inside), inside, len(loop.steps))

    def _control(self, node: Node, number: _Numbering) -> Step:
        insides = [self._block(block) for block in node.blocks]
        if len(insides) == 1:
            (inside,) = insides
        else:
            sides = zip(("then", "else"), insides, strict=True)
            steps = [Step(name, [], [], "", _start(side), side) for name, side in sides]
            inside = Drawing(insides[0].line or insides[1].line, [], [], [], steps)
        inputs, outputs = number(dict.fromkeys(node.reads())), number(node.outputs)
        return Step(node.op, inputs, outputs, "", _start(inside), inside, nodes=[node.origin.name])


def _start(drawing: Drawing) -> tuple[int, int] | None:
    return (drawing.line, drawing.line) if drawing.line else None


def _lend_lines(steps: list[Step]) -> None:
    """A step that stands for no ONNX node, such as making a list, is found at its first reader."""
    read_at: dict[int, tuple[int, int]] = {}
    for step in reversed(steps):
        step.lines = step.lines or next((read_at[at] for at in step.outputs if at in read_at), None)
        if step.lines:
            read_at |= dict.fromkeys(step.inputs, step.lines)


def _span(first: str, last: str) -> str:
    """`layers.0` and `layers.11` are `layers.0-11`."""
    return first if first == last else f"{first}-{last.rpartition('.')[2]}"
