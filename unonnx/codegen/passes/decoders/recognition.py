"""Tell what each input and output of a decoder is for, from what the graph does with it.

Names only settle what the graph leaves open. Any input that isn't understood means no decoder.
"""

import re
from collections.abc import Iterable, Sequence

from unonnx.codegen.ir import dims
from unonnx.codegen.ir.dims import Dim
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, INT32, INT64
from unonnx.codegen.ir.emptiness import may_be_empty
from unonnx.codegen.ir.graph import Model, Node, Value
from unonnx.codegen.ir.paths import path_of
from unonnx.codegen.passes.decoders.flow import MOVES, Flow
from unonnx.codegen.passes.decoders.growth import Growth, growth_of
from unonnx.codegen.passes.substitution import Substitution
from unonnx.decoder import CacheTensor, Decoder, Padding, Role, Stepwise

_ARITHMETIC = {*MOVES, "add", "clip", "div", "einsum", "matmul", "mul", "where", "wrap_indices"}
_EMBEDDING = {*_ARITHMETIC, "dequantize", "embedding", "split_bytes", "take"} - {"einsum", "matmul"}
_TOKENS = re.compile(r"input_ids|tokens?$|token_ids", re.IGNORECASE)
# The methods that a decoder gets. A module of one of these names would be hidden by them.
_METHODS = {"generate", "step", "stream"}


class _NoDecoder(Exception):
    pass


def recognize(model: Model) -> Decoder | None:
    inputs = set(model.body.inputs)
    growths = [found for x in model.body.outputs if (found := growth_of(x, inputs))]
    try:
        return _Recognition(model, growths).decoder() if growths else None
    except _NoDecoder:
        return None


def _need(condition: object) -> None:
    if not condition:
        raise _NoDecoder


def _run_of(items: Sequence[Value], among: Sequence[Value]) -> list[Value]:
    """`items` in the order of `among`, where they must lie side by side."""
    places = sorted(map(among.index, items))
    _need(places == list(range(places[0], places[0] + len(places))))
    return [among[at] for at in places]


def _at_one(size: Dim) -> int:
    number = Substitution(dict.fromkeys(dims.symbols(size), 1))(size)
    assert isinstance(number, int)
    return number


class _Recognition:
    def __init__(self, model: Model, growths: list[Growth]) -> None:
        self.body, self.growths, self.flow = model.body, growths, Flow(model.body)
        self.names = {x: port.name for port, x in (*model.input_values(), *model.output_values())}
        ports = [*self.body.inputs, *self.body.outputs]
        _need(len(self.names) == len(ports) and not any(value.is_list for value in ports))
        _need(len({growth.past for growth in growths}) == len(growths))
        _need(len({(growth.past.dtype, growth.past.rank) for growth in growths}) == 1)
        self.attention = self._attention_steps()
        self.self_attention = self._attention_of(growth.past for growth in growths)
        _need(self.self_attention and self._top_names().isdisjoint(_METHODS))
        self.roles: dict[Role, Value] = {}

    def decoder(self) -> Decoder:
        pairs = self._cache_pairs()
        logits, ids = self._logits_and_ids(pairs)
        roles: dict[Value, Role] = {
            x: "past" if x in pairs else "input_ids" if x is ids else self._role(x)
            for x in self.body.inputs
        }
        self.roles = {role: value for value, role in roles.items()}
        _need(len(self.roles) == len(roles) - len(pairs) + 1)
        has_encoder = "encoder_hidden_states" in self.roles
        _need(has_encoder or "encoder_attention_mask" not in self.roles)
        if "use_cache" in self.roles:
            _need(self._joins_only_if_asked())
        else:
            _need(all(may_be_empty(each.past.shape[each.axis]) for each in self.growths))
        _need(len(pairs) == len(self.growths) or (has_encoder and "use_cache" in self.roles))
        stepwise, predicted = self._stepwise(ids), _at_one(logits.shape[2])
        return Decoder(
            inputs={self.names[value]: role for value, role in roles.items()},
            logits=self.names[logits],
            cache=[self._cache_tensor(past, present) for past, present in pairs.items()],
            vocabulary=min(predicted, self._table_size(ids) or predicted),
            padding="none" if stepwise == "always" else self._padding(logits),
            stepwise=stepwise,
        )

    def _top_names(self) -> set[str]:
        nodes = list(self.body.walk())
        paths = (path_of(x) for node in nodes for x in node.operands if x.is_stored)
        return {scope[0] for scope in (*paths, *(node.origin.scope for node in nodes)) if scope}

    def _attention_steps(self) -> set[Node]:
        """Fused attention, or else a softmax and the product that weighs the values by it."""
        steps = {node for node in self.body.walk() if node.op in ("attention", "softmax")}
        weights = (node.output for node in steps if node.op == "softmax")
        forms = self.flow.reach(weights, lambda node: node.op in (*MOVES, "mul", "where"))
        return steps | {node for node in self.flow.reading(forms) if node.op not in MOVES}

    def _attention_of(self, values: Iterable[Value]) -> set[Node]:
        """The first attention on each way that the values take."""
        reached = self.flow.reach(values, lambda node: node not in self.attention)
        return self.flow.reading(reached) & self.attention

    def _cache_pairs(self) -> dict[Value, Value]:
        """Cross-attention's keys and values don't grow. They pair up by their places."""
        grown, like = {each.past: each.present for each in self.growths}, self.growths[0].past

        inputs, outputs = self.body.inputs, self.body.outputs
        alike = [x for x in inputs if (x.dtype, x.rank) == (like.dtype, like.rank)]
        if like.rank == 3 or len(alike) == len(grown):
            _run_of([*grown.values()], outputs)
            return {past: grown[past] for past in _run_of([*grown], inputs)}
        first = outputs.index(grown[like]) - alike.index(like)
        pairs = dict(zip(_run_of(alike, inputs), outputs[max(first, 0) :], strict=False))
        _need(len(pairs) == len(alike) and grown.items() <= pairs.items())
        _need(all((x.dtype, x.rank) == (like.dtype, like.rank) for x in pairs.values()))
        return pairs

    def _table_size(self, value: Value) -> int:
        """The rows of the largest table that `value` is looked up in, or 0."""
        reached = self.flow.reach([value], lambda node: node.op in _ARITHMETIC)
        sizes: list[Dim] = [0]
        for node in self.flow.reading(reached):
            if node.op == "wrap_indices":
                sizes.append(node.attrs["size"])
            elif node.op == "embedding" and node.operands[0] in reached:
                sizes.append(node.operands[1].shape[0])
            elif node.op == "take" and node.operands[1] in reached:
                sizes.append(node.operands[0].shape[node.attrs["axis"]])
        return max(size for size in sizes if isinstance(size, int))

    def _logits_and_ids(self, pairs: dict[Value, Value]) -> tuple[Value, Value]:
        """A score for each row of the table that the ids are looked up in."""
        others = (x for x in self.body.outputs if x not in pairs.values() and x.dtype in FLOATS)
        scores = [x for x in others if x.rank == 3 and isinstance(x.shape[2], int)]
        integers = (x for x in self.body.inputs if x.rank == 2 and x.dtype in (INT32, INT64))
        tables = {x: self._table_size(x) for x in integers}

        def evidence(pair: tuple[Value, Value]) -> tuple[bool, bool, bool, int]:
            logits, ids = pair
            is_named = bool(_TOKENS.search(self.names[ids]))
            is_logits = "logit" in self.names[logits].lower()
            return logits.shape[2] == tables[ids], is_logits, is_named, tables[ids]

        _need(scores and tables)
        best = max(((logits, ids) for logits in scores for ids in tables), key=evidence)
        fits, is_logits, is_named, _ = evidence(best)
        _need(fits or (is_logits and is_named))
        return best

    def _role(self, value: Value) -> Role:
        name, attention = self.names[value].lower(), self._attention_of([value])
        is_own = not attention.isdisjoint(self.self_attention)
        is_integer = value.dtype in (INT32, INT64)
        if value.dtype == BOOL and value.size == 1:
            return "use_cache"
        if value.rank == 3 and value.dtype in FLOATS and attention and not is_own:
            return "encoder_hidden_states"
        if value.rank == 1 and is_integer and "position" in name:
            return "cache_position"
        # Token types are looked up in a table just as positions are.
        _need(value.rank == 2 and "type" not in name)
        if is_integer and (self._is_position(value) or ("position" in name and not attention)):
            return "position_ids"
        _need("position" not in name and (attention or "mask" in name))
        is_encoders = not is_own if attention else "encoder" in name
        return "encoder_attention_mask" if is_encoders else "attention_mask"

    def _is_position(self, value: Value) -> bool:
        """It picks a row of a table, or an angle. A mask may do that too, once it is summed up."""
        reached = self.flow.reach([value], lambda node: node.op in _ARITHMETIC)
        uses = {node.op for node in self.flow.reading(reached)}
        is_angle = bool(uses & {"cos", "sin"})
        return (is_angle or self._table_size(value) > 0) and "cumsum" not in uses

    def _joins_only_if_asked(self) -> bool:
        """The first step of a merged decoder must not read its cache, which is a stand-in."""
        flag = self.flow.reach([self.roles["use_cache"]], lambda node: node.op in MOVES)
        asked = [size for node in self.flow.reading(flag) for size in node.attrs.get("defines", ())]
        inside = {
            node
            for test in self.body.walk()
            if test.op == "if"
            and (test.operands[0] in flag if test.inputs else test.attrs["condition"] in asked)
            for node in test.blocks[0].walk()
        }
        return all(inside.issuperset(growth.joins) for growth in self.growths)

    def _stepwise(self, ids: Value) -> Stepwise:
        """A cached step that was traced with one token may have no causal mask."""
        if ids.shape[1] == 1:
            return "always"
        _need(not isinstance(ids.shape[1], int))
        if "use_cache" in self.roles:
            return "after_prompt"
        fused = (node for node in self.self_attention if node.op == "attention")
        return "always" if any(node.inputs[3] is None for node in fused) else "never"

    def _padding(self, logits: Value) -> Padding:
        mask = self.roles.get("attention_mask")
        if mask is None or self._attention_of([mask]).isdisjoint(self.self_attention):
            return "none"
        if any(node.op == "update_cache" for each in self.growths for node in each.joins):
            readers = self.flow.reading(self.flow.reach([mask], lambda node: node.op == "cast"))
            is_counted = all(node.op in ("cast", "require", "sum") for node in readers)
            return "counted" if is_counted and logits.shape[1] != 1 else "none"
        return "none" if self._embeds_own_positions() else "masked"

    def _embeds_own_positions(self) -> bool:
        """Whether it adds positions to the tokens that it counts by itself, padding and all."""
        tokens = self.flow.reach([self.roles["input_ids"]], lambda node: node.op in _EMBEDDING)
        given = (x for role, x in self.roles.items() if role != "cache_position" and role != "past")
        known = self.flow.reach(given, lambda node: True)
        added = (x for node in self.flow.reading(tokens) if node.op == "add" for x in node.operands)
        return any(x not in known and not x.is_free for x in added)

    def _cache_tensor(self, past: Value, present: Value) -> CacheTensor:
        growth = next((each for each in self.growths if each.past is past), None)
        shapes = [past.shape, present.shape]
        if growth and growth.joins[0].output is present:
            shapes.append(growth.joins[0].operands[1].shape)
        # A file may name a size that is fixed, or fold the heads into the batch.
        sizes = [*zip(*shapes, strict=True)]
        free = [at for at, same in enumerate(sizes) if not any(isinstance(n, int) for n in same)]
        length = growth.axis if growth else past.rank - 2 if past.rank - 2 in free else None
        batch = [axis for axis in free if axis != length]
        _need(len(batch) <= 1)
        shape = [max(map(_at_one, same)) for same in sizes]
        if length is not None:
            shape[length] = int("use_cache" in self.roles)
        return CacheTensor(
            past=self.names[past],
            present=self.names[present],
            shape=shape,
            batch_axis=batch[0] if batch else None,
            length_axis=length,
            grows=growth is not None,
        )
