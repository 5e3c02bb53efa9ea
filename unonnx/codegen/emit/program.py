"""Write every module, children first, and merge those with the same code into classes."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from unonnx.codegen.emit.instances import Instance, Kind
from unonnx.codegen.emit.precision import halved_weights
from unonnx.codegen.emit.roles import find_roles
from unonnx.codegen.emit.stubs import Stub
from unonnx.codegen.emit.writer import Writer
from unonnx.codegen.ir import dims
from unonnx.codegen.ir.builder import FOLD_LIMIT
from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.ir.graph import Block, Model, Node, Value
from unonnx.codegen.source.code import code
from unonnx.codegen.structure.discovery import discover
from unonnx.codegen.structure.loops import pass_lists_whole, roll_loops
from unonnx.codegen.structure.modules import Module, outline
from unonnx.codegen.structure.ordering import order_for_reading
from unonnx.codegen.structure.weights import is_layer, layer_key, trainable_weights, weights_of
from unonnx.options import Options

# Layers that store their weight as the graph has it, so that others can read it from there.
_LENDERS = ("embedding", "conv", "conv_transpose")


class Program:
    def __init__(self, model: Model, writer: type[Writer], options: Options) -> None:
        self.model, self.writer, self.options = model, writer, options
        self.stubs: list[Stub] = []
        self.roles = find_roles(model)
        self.boundary_names = {port.name for port in (*model.inputs, *model.outputs)}
        self.trainable = trainable_weights(model.body)
        floats = {v.dtype for v in self.trainable or model.body.inputs if v.dtype in FLOATS}
        # The float type that follows the model when that is cast as a whole, if there is just one.
        self.working_dtypes = floats if len(floats) == 1 else set()
        self.root = outline(model.body)
        order_for_reading(self.root)  # Before too, so that a cut finds each chain in one piece.
        if options.partition:
            discover(self.root)
            order_for_reading(self.root)
        self.layers: set[Node] = set()
        self._lineage: dict[Module, tuple[Module, ...]] = {}
        self._holders: dict[Value, Module] = {}
        # The modules that are sure to have a parameter, in them or below.
        self.with_parameters = {self.root} if self.trainable else set()
        self._assign_weights()
        self.instances: dict[Module, Instance] = {}
        self._kinds: dict[Hashable, Kind] = {}
        blocks = [b for module in self._lineage for node in module.body.nodes for b in node.blocks]
        guarded = {node.attrs["module"] for b in blocks for node in b.walk() if node.op == "call"}
        self._write(self.root)
        # The instances that run inside a branch or an ONNX loop.
        self.conditional = {
            self.instances[module] for module, above in self._lineage.items() if guarded & {*above}
        }
        self.tensors = dict(self.top.tensors())
        is_half = options.precision == "half"
        self.halved = halved_weights(self.tensors.values(), self.trainable) if is_half else set()

    @property
    def kinds(self) -> list[Kind]:
        """Each after those that it uses. The last is the model."""
        return list(self._kinds.values())

    @property
    def top(self) -> Instance:
        return self.instances[self.root]

    def is_tied(self, value: Value) -> bool:
        return value in self._holders

    def must_be_passed(self, value: Value, module: Module) -> bool:
        if value not in self._holders:
            return False
        above = self._lineage[self._holders[value]]
        is_twin = module.scope.in_later_pass and any(
            other.scope.without_passes() == module.scope.without_passes() for other in above
        )
        return module not in above and not is_twin

    def _assign_weights(self) -> None:
        """Decide which nodes are layers, and which module holds a tensor that several use."""
        users: dict[Value, list[tuple[Node | None, Module]]] = defaultdict(list)

        def visit(module: Module, above: tuple[Module, ...]) -> None:
            self._lineage[module] = (*above, module)
            for node in module.body.walk():
                if node.op == "call":
                    visit(node.attrs["module"], self._lineage[module])
                    continue
                self.layers.update([node] if is_layer(node) else [])
                if module.scope.in_later_pass:
                    continue  # The first pass stands for them all.
                slots = Counter(weights_of(node) if is_layer(node) else ())
                for value in (*node.operands, *(v for b in node.blocks for v in b.outputs)):
                    if value.is_weight or (
                        value.is_stored and dims.less(FOLD_LIMIT, value.size) == 1
                    ):
                        users[value].append((node if slots[value] == 1 else None, module))

        visit(self.root, ())
        for value in self.root.body.outputs:
            if value.is_stored:
                users[value].append((None, self.root))
        tied = {value: uses for value, uses in users.items() if not _is_one_use(uses)}
        lenders = {}
        for value, uses in tied.items():
            first = uses[0][0]
            if first and first.op in _LENDERS and weights_of(first) == (value,):
                lenders[value] = uses[0]
            self.layers -= {node for node, _ in uses[value in lenders :]}
        functional = {
            layer_key(n) for uses in tied.values() for n, _ in uses if n and n not in self.layers
        }
        self.layers -= {
            n for n in self.layers if n.origin.scope.in_later_pass and layer_key(n) in functional
        }
        # A weight is also tied if a layer that repeats it had to give up its other weights.
        for value, uses in users.items():
            if len(uses) > 1 and any(node not in self.layers for node, _ in uses):
                lineages = zip(*(self._lineage[module] for _, module in uses), strict=False)
                common = [modules[0] for modules in lineages if len(set(modules)) == 1]
                self._holders[value] = lenders[value][1] if value in lenders else common[-1]
            if value in self.trainable:
                self.with_parameters.update(self._lineage[self._holders.get(value, uses[0][1])])

    def _write(self, module: Module) -> tuple[list[Node], list[Node]]:
        """Returns the nodes that the caller is to run before and after the call."""
        self._write_callees(module.body)
        roll_loops(module.body, self._is_next)
        moved = ([], []) if module is self.root else pass_lists_whole(module)
        instance = self.instances[module] = self.writer(self, module).write()
        own = [*instance.constructor_sizes(), *instance.forward_sizes()]
        below = [member.child.sizes for member in instance.members() if member.child]
        instance.sizes = (*(size.value for size in own), *below)
        skeleton = module if module is self.root else instance.skeleton(self.writer.mixes_types)
        if skeleton not in self._kinds:
            self._kinds[skeleton] = Kind(reference=code(f"kind_{len(self._kinds)}"))
        instance.kind = self._kinds[skeleton]
        instance.kind.instances.append(instance)
        return moved

    def _write_callees(self, block: Block) -> None:
        nodes, block.nodes = block.nodes, []
        for node in nodes:
            for inner in node.blocks:
                self._write_callees(inner)
            if node.op != "call":
                block.nodes.append(node)
                continue
            child = node.attrs["module"]
            before, after = self._write(child)
            node.inputs, node.outputs = [*child.body.inputs], [*child.body.outputs]
            block.nodes += [*before, node, *after]

    def _is_next(self, previous: Node, call: Node) -> bool:
        a, b = previous.origin.scope, call.origin.scope
        first, second = (self.instances[node.attrs["module"]] for node in (previous, call))
        are_items = all(scope.is_item and scope.name.isascii() for scope in (a, b))
        return (
            are_items
            and a.parent == b.parent
            and int(b.name) == int(a.name) + 1
            and not (first.is_function or second.is_function)
            and first.extras == second.extras
            and (self.writer.mixes_types or first.kind is second.kind)
            and (not a.is_pass or (first.kind, first.sizes) == (second.kind, second.sizes))
        )


def _is_one_use(uses: list[tuple[Node | None, Module]]) -> bool:
    """One use, or one layer that a module runs several times."""
    (first, home), *others = uses
    return all(
        node and first and module is home and layer_key(node) == layer_key(first)
        for node, module in others
    )
