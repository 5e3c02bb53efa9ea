"""Build modules from the bottom up, where skip connections leave no place to cut a network."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

from unonnx.codegen.ir.graph import Block, Node, Value
from unonnx.codegen.ir.scopes import Scope
from unonnx.codegen.structure.cutting import holds_path
from unonnx.codegen.structure.modules import Call, Dependencies, Module, within
from unonnx.codegen.structure.scoping import move
from unonnx.codegen.structure.titles import chain_title, title_of
from unonnx.codegen.structure.weights import is_layer, weights_of

_LONGEST_CHAIN = 3
_LARGEST_BRANCHING = 12
_JOINS = ("add", "mul", "concat")
# More modules of one kind than this are a list.
_FEW = 2
# What to call a module, by the first word of its title.
_FIELDS = {"conv": "conv", "squeeze": "excite"}

Finder = Callable[[list[Node], Dependencies], Iterator[list[Node]]]
Signature = Callable[[list[Node], Dependencies], Hashable]


def wrap_units(module: Module, signature: Signature) -> set[Module]:
    """Wrap what recurs: layers with their activations, then what branches and joins again."""
    return _wrap(module, signature, _chains, _branchings, _branchings)


def wrap_gates(module: Module, signature: Signature) -> set[Module]:
    """Wrap squeeze-and-excitation, which lies inside blocks of several kinds."""
    means = [node for node in module.body.nodes if node.op == "mean"]
    return _wrap(module, signature, _gates) if len(means) > 1 else set()


def _wrap(module: Module, signature: Signature, *finders: Finder) -> set[Module]:
    block = module.body
    made: set[Module] = set()
    for find in finders:
        links = Dependencies(block, module.size_outputs)
        found = [
            unit for unit in find(block.nodes, links) if _is_free_to_move(unit, module.scope, links)
        ]
        kinds = [signature(unit, links) for unit in found]
        counts = Counter(kinds)
        calls: dict[Node, Call | None] = {}
        for unit, kind in sorted(zip(found, kinds, strict=True), key=lambda pair: len(pair[0])):
            if counts[kind] > 1 and not any(node in calls for node in unit):
                call = links.call(unit, module.scope, title_of(unit))
                calls |= dict.fromkeys(unit) | {unit[-1]: call}
                made.add(call.module)
        block.nodes = [new for node in block.nodes if (new := calls.get(node, node))]
    return made


def name_units(block: Block, scope: Scope, made: set[Module]) -> None:
    """Give the new modules their scopes, once it is known which module each lies in."""
    groups: dict[str, list[Call]] = defaultdict(list)
    for node in block.nodes:
        if isinstance(node, Call) and node.module in made:
            groups[_FIELDS.get(node.module.title.split("_")[0], "block")].append(node)
        elif isinstance(node, Call):
            name_units(node.module.body, node.module.scope, made)
    for name, calls in groups.items():
        for at, call in enumerate(calls):
            is_list = len(calls) > _FEW or name == "block"
            own = f"{name}{at + 1}" if len(calls) > 1 else name
            call.module.scope = scope.child(f"{name}s", str(at)) if is_list else scope.child(own)
            for node in (call, *call.module.body.nodes):
                move(node, call.module.scope)
            name_units(call.module.body, call.module.scope, made)


def _is_free_to_move(unit: list[Node], scope: Scope, links: Dependencies) -> bool:
    weights = [weight for node in unit for inner in within(node) for weight in weights_of(inner)]
    is_tied = any(len(links.users[weight]) > 1 for weight in weights)
    makes_sizes = any(node in unit for node in links.source.values())
    is_given = any(holds_path(node) or node.blocks or node.origin.scope != scope for node in unit)
    return bool(weights) and not (is_tied or makes_sizes or is_given)


def _only_reader(node: Node, links: Dependencies) -> Node | None:
    users = [user for value in node.outputs for user in links.users[value]]
    return users[0] if len(users) == 1 else None


def _chains(nodes: list[Node], links: Dependencies) -> Iterator[list[Node]]:
    """A layer with its norm and activation. Two of them, if they always come in pairs."""
    chains: dict[Node, list[Node]] = {}
    for node in filter(is_layer, nodes):
        chain = [node]
        while len(chain) < _LONGEST_CHAIN and (after := _only_reader(chain[-1], links)):
            if not chain_title([*chain, after]):
                break
            chain.append(after)
        if len(chain) > 1:
            chains[node] = chain
    following = {first: _only_reader(chain[-1], links) for first, chain in chains.items()}
    pairs = {first: second for first, second in following.items() if second and second in chains}
    if 2 * len(pairs) == len(chains) and pairs.keys().isdisjoint(pairs.values()):
        yield from (chains[first] + chains[second] for first, second in pairs.items())
    else:
        yield from chains.values()


def _branchings(nodes: list[Node], links: Dependencies) -> Iterator[list[Node]]:
    """All from where one value branches to where the branches join."""
    position = {node: at for at, node in enumerate(nodes)}
    for join in nodes:
        open_values = {value for value in links.reads[join] if not value.is_free}
        if join.op not in _JOINS or len(open_values) < 2:
            continue
        unit = {join}
        while len(open_values) > 1 and len(unit) < _LARGEST_BRANCHING:
            makers = [links.maker[value] for value in open_values if value in links.maker]
            if not makers:
                break
            unit.add(latest := max(makers, key=position.__getitem__))
            open_values -= {*latest.outputs}
            open_values |= {value for value in links.reads[latest] if not value.is_free}
        inner = (value for node in unit - {join} for value in node.outputs)
        if len(open_values) == 1 and all({*links.users[value]} <= unit for value in inner):
            unit |= _around(open_values.pop(), join, unit, links)
            yield sorted(unit, key=position.__getitem__)


def _gates(nodes: list[Node], links: Dependencies) -> Iterator[list[Node]]:
    return (unit for unit in _branchings(nodes, links) if title_of(unit) == "squeeze_excite")


def _around(entry: Value, join: Node, unit: set[Node], links: Dependencies) -> set[Node]:
    """The modules that widen a value before its parts go their ways, and mix them afterwards."""
    before, after = links.maker.get(entry), _only_reader(join, links)
    if join.op != "concat" or not isinstance(before, Call) or not isinstance(after, Call):
        return set()
    is_closed = len(before.outputs) == len(after.inputs) == 1 and {*links.users[entry]} <= unit
    return {before, after} if is_closed else set()
