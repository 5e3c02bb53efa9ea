"""Small language models, laid out as the usual exporters do it."""

import re

import numpy as np

from tests.codegen.harness.cases import Case, model_of

VOCABULARY, WIDTH, LAYERS = 24, 16, 3
_POSITIONS = 40


def _constants(**numbers):
    return {name: np.array(value, np.int64) for name, value in numbers.items()}


_CONSTANTS = _constants(zero=0, one=1, at0=[0], at1=[1], at2=[2], at12=[1, 2], halves=[1, 1])
_CONSTANTS |= _constants(by_head=[0, 0, -1, 4], flat=[0, 0, -1], twice=[1, 1, 2, 1, 1])
_CONSTANTS |= _constants(four_heads=[0, 4, -1, 4])
_CONSTANTS |= {"open": np.float32(0), "lowest": np.finfo(np.float32).min, "half": np.float32(0.5)}


class _Graph:
    def __init__(self, prefix=""):
        """`prefix` keeps the values of two branches apart."""
        self.lines, self.weights, self.scope, self.prefix = [], {}, "/model", prefix

    def add(self, text, count=1):
        at = f"{self.prefix}{len(self.lines)}"
        results = [f"v{at}_{each}" for each in range(count)]
        self.lines.append(f'["{self.scope}/n{at}"] {", ".join(results)} = {text}')
        return results if count > 1 else results[0]

    def weight(self, name, *shape):
        key = f"{self.scope[1:].replace('/', '.')}.{name}.weight".lstrip(".")
        self.weights[key] = shape
        return f'"{key}"'

    def layer(self, name, text):
        outer, self.scope = self.scope, f"{self.scope}/{name}"
        result, self.scope = self.add(text), outer
        return result

    def linear(self, name, x, width=WIDTH):
        return self.layer(name, f"MatMul({x}, {self.weight(name, WIDTH, width)})")

    def four_bits(self, name, x, inputs, block_size):
        random, blocks = np.random.default_rng(len(self.lines)), inputs // block_size
        codes, scales = self.weight(name), self.weight(f"{name}.scales")
        self.weights[codes[1:-1]] = random.integers(
            256, size=(WIDTH, blocks, block_size // 2), dtype=np.uint8
        )
        self.weights[scales[1:-1]] = random.uniform(0.02, 0.06, (WIDTH, blocks)).astype("f")
        attrs = f"K={inputs}, N={WIDTH}, block_size={block_size}, accuracy_level=4"
        return self.layer(name, f"com.microsoft.MatMulNBits<{attrs}>({x}, {codes}, {scales})")

    def embed(self, name, ids, count):
        return self.layer(name, f"Gather({self.weight(name, count, WIDTH)}, {ids})")

    def heads(self, name, x, count=4):
        split = self.add(f"Reshape({self.linear(name, x, 4 * count)}, by_head)")
        return self.add(f"Transpose<perm=[0,2,1,3]>({split})")

    def repeated(self, x):
        twice = self.add(f"Expand({self.add(f'Unsqueeze({x}, at2)')}, twice)")
        return self.add(f"Reshape({twice}, four_heads)")

    def attend(self, x, key, value, bias):
        """`x` plus what it attends to."""
        query = self.heads("q", x)
        scores = self.add(f"MatMul({query}, {self.add(f'Transpose<perm=[0,1,3,2]>({key})')})")
        scores = self.add(f"Mul({scores}, half)")
        weights = self.add(f"Softmax({self.add(f'Add({scores}, {bias})') if bias else scores})")
        mixed = self.add(f"Transpose<perm=[0,2,1,3]>({self.add(f'MatMul({weights}, {value})')})")
        return self.residual(x, self.add(f"Reshape({mixed}, flat)"))

    def residual(self, x, mixed):
        return self.add(f"Tanh({self.add(f'''Add({x}, {self.linear('o', mixed)})''')})")

    def size(self, x, axis):
        return self.add(f"Squeeze({self.add(f'Shape<start={axis}, end={axis + 1}>({x})')})")

    def positions(self, start):
        """Those of the new tokens, and which keys they see."""
        end = self.add(f"Add({start}, {self.size('input_ids', 1)})")
        own, every = (self.add(f"Range({first}, {end}, one)") for first in (start, "zero"))
        return own, self.add(f"LessOrEqual({every}, {self.add(f'Unsqueeze({own}, at1)')})")

    def bias(self, causal, mask):
        if mask:
            seen = self.add(f"Unsqueeze({self.add(f'Cast<to=9>({mask})')}, at12)")
            causal = self.add(f"And({causal}, {seen})") if causal else seen
        return self.add(f"Where({causal}, open, lowest)")

    def finish(self, x, presents):
        """The text that gives the outputs their names."""
        self.scope = ""
        results = {f"{self.prefix}logits": self.linear("lm_head", x, VOCABULARY)}
        results |= {f"{self.prefix}{name}": value for name, value in presents.items()}
        text = "\n".join(self.lines)
        for name, value in results.items():
            text = re.sub(rf"\b{value}\b", name, text)
        return text

    def model(self, inputs, x, presents):
        outputs = ", ".join(["logits", *presents])
        text = f"({', '.join(inputs)}) => ({outputs}) {{{self.finish(x, presents)}}}"
        return model_of(text, weights=self.weights | _CONSTANTS)


def _names(*parts):
    return [f"{layer}_{part}" for layer in range(LAYERS) for part in parts]


def interleaved(length="length", positions="given"):
    """As optimum exports Llama, with two heads of keys for four of queries."""
    graph, presents = _Graph(), {}
    counted, causal = graph.positions(graph.size("past_0_key", 2))
    bias = graph.bias(causal, "attention_mask")
    if positions == "from_mask":  # As OPT does it.
        sums = graph.add(f"Mul({graph.add('CumSum(attention_mask, one)')}, attention_mask)")
        counted = graph.add(f"Gather<axis=1>({sums}, {counted})")
    where = graph.embed("wpe", "position_ids" if positions == "given" else counted, _POSITIONS)
    x = graph.add(f"Add({graph.embed('wte', 'input_ids', VOCABULARY)}, {where})")
    for layer in range(LAYERS):
        graph.scope, cache = f"/model/layers.{layer}", []
        for part in ("key", "value"):
            cache.append(
                graph.add(f"Concat<axis=2>(past_{layer}_{part}, {graph.heads(part, x, 2)})")
            )
            presents[f"present_{layer}_{part}"] = cache[-1]
        x = graph.attend(x, *map(graph.repeated, cache), bias)
    inputs = [f"int64[batch,{length}] input_ids", "int64[batch,total] attention_mask"]
    inputs += [f"int64[batch,{length}] position_ids"] * (positions == "given")
    inputs += [f"float[batch,2,past,4] past_{name}" for name in _names("key", "value")]
    return graph.model(inputs, x, presents)


def grouped(batch="batch", block_size=None):
    """As onnxruntime-genai's builder writes it: all keys, then all values, and a tied head."""
    graph, keys, values = _Graph(), {}, {}
    counts = graph.add("ReduceSum<keepdims=0>(attention_mask, at1)")
    last = graph.add(f"Cast<to=6>({graph.add(f'Sub({counts}, one)')})")
    total = graph.add(f"Cast<to=6>({graph.size('attention_mask', 1)})")
    table = graph.layer("wte", 'Transpose<perm=[1,0]>("lm_head.weight")')
    x = graph.layer("wte", f"Gather({table}, input_ids)")
    for layer in range(LAYERS):
        graph.scope = f"/model/layers.{layer}"
        operands = f'{graph.linear("qkv", x, 64)}, "", "", past_{layer}_key, past_{layer}_value'
        attrs = "num_heads=2, kv_num_heads=1, do_rotary=1"
        mixed, keys[f"present_{layer}_key"], values[f"present_{layer}_value"] = graph.add(
            f"com.microsoft.GroupQueryAttention<{attrs}>({operands}, {last}, {total}, cos, sin)", 3
        )
        if block_size:
            mixed = graph.four_bits("down", mixed, 32, block_size)
        else:
            mixed = graph.layer("down", f"MatMul({mixed}, {graph.weight('down', 32, WIDTH)})")
        x = graph.residual(x, mixed)
    angles = np.arange(_POSITIONS)[:, None] * 0.6 ** np.arange(8)
    graph.weights |= {"cos": np.cos(angles, dtype="f"), "sin": np.sin(angles, dtype="f")}
    inputs = [f"int64[{batch},length] input_ids", f"int64[{batch},total] attention_mask"]
    inputs += [f"float[{batch},1,past,width] past_{n}" for n in _names("key") + _names("value")]
    return graph.model(inputs, x, keys | values)


def stacked():
    """As onnxruntime's tools export GPT-2: a layer's keys and values are one tensor."""
    graph, presents = _Graph(), {}
    bias = graph.bias(graph.positions(graph.size("past_0", 3))[1], "attention_mask")
    where = graph.embed("wpe", "position_ids", _POSITIONS)
    x = graph.add(f"Add({graph.embed('wte', 'input_ids', VOCABULARY)}, {where})")
    for layer in range(LAYERS):
        graph.scope, cache = f"/model/h.{layer}", []
        halves = graph.add(f"Split(past_{layer}, halves)", 2)
        for part, half in zip(("key", "value"), halves, strict=True):
            past = graph.add(f"Squeeze({half}, at0)")
            cache.append(graph.add(f"Concat<axis=2>({past}, {graph.heads(part, x)})"))
        both = ", ".join(graph.add(f"Unsqueeze({each}, at0)") for each in cache)
        presents[f"present_{layer}"] = graph.add(f"Concat<axis=0>({both})")
        x = graph.attend(x, *cache, bias)
    inputs = ["int32[batch,length] input_ids", "int32[batch,length] position_ids"]
    inputs += ["float[batch,total] attention_mask"]
    inputs += [f"float[2,batch,4,past,4] past_{layer}" for layer in range(LAYERS)]
    return graph.model(inputs, x, presents)


def _branch(has_cache):
    """The cached one was traced with one token, and so has no causal mask."""
    graph, presents = _Graph("then_" if has_cache else "else_"), {}
    counted, causal = graph.positions(graph.size("past_0_key", 2) if has_cache else "zero")
    bias, cross_bias = None if has_cache else graph.bias(causal, None), graph.bias(None, "mask")
    where = graph.embed("wpe", counted, _POSITIONS)
    x = graph.add(f"Add({graph.embed('wte', 'input_ids', VOCABULARY)}, {where})")
    for layer in range(LAYERS):
        graph.scope, own = f"/model/layers.{layer}/own", []
        for part in ("key", "value"):
            new = graph.heads(part, x)
            own += [graph.add(f"Concat<axis=2>(past_{layer}_{part}, {new})") if has_cache else new]
            presents[f"present_{layer}_{part}"] = own[-1]
        x = graph.attend(x, *own, bias)
        graph.scope, cross = f"/model/layers.{layer}/cross", []
        for part in ("cross_key", "cross_value"):
            cross += [f"past_{layer}_{part}" if has_cache else graph.heads(part, "states")]
            nothing = "Constant<value=float[0,4,1,4] {}>()"
            presents[f"present_{layer}_{part}"] = graph.add(nothing) if has_cache else cross[-1]
        x = graph.attend(x, *cross, cross_bias)
    outputs = ", ".join(graph.prefix + name for name in ("logits", *presents))
    return f"g () => ({outputs}) {{{graph.finish(x, presents)}}}", graph.weights


def merged():
    """As optimum exports the decoder of T5 or Whisper."""
    (then, _), (otherwise, weights) = _branch(True), _branch(False)
    names = _names("key", "value", "cross_key", "cross_value")
    inputs = ["int64[batch,encoded] mask", "int64[batch,length] input_ids"]
    inputs += [f"float[batch,encoded,{WIDTH}] states"]
    inputs += [f"float[batch,4,{'encoded' if 'cross' in n else 'past'},4] past_{n}" for n in names]
    outputs = ", ".join(["logits", *(f"present_{name}" for name in names)])
    body = f"{outputs} = If<then_branch={then}, else_branch={otherwise}>(use_cache_branch)"
    text = f"({', '.join(inputs)}, bool[1] use_cache_branch) => ({outputs}) {{{body}}}"
    return model_of(text, weights=weights | _CONSTANTS)


def anonymous(model):
    """With no name that says anything."""
    graph = model.graph
    names = {port.name: f"t{at}" for at, port in enumerate([*graph.input, *graph.output])}
    for port in (*graph.input, *graph.output):
        port.name = names[port.name]
        for axis in port.type.tensor_type.shape.dim:
            if axis.dim_param:
                axis.dim_param = "?"
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return model


def feed(model, ids, past=0, **given):
    """Inputs for unpadded tokens, after a random cache of `past` tokens."""
    (batch, length), random = np.shape(ids), np.random.default_rng(past)
    sizes = {"batch": batch, "past": past, "width": 16, "encoded": 3}
    if "states" in given:
        sizes["encoded"] = given["states"].shape[1]
    made = {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + length)),
        "mask": np.ones((batch, sizes["encoded"])),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
        "use_cache_branch": [past > 0],
    } | given
    dtypes = {1: np.float32, 6: np.int32, 7: np.int64, 9: np.bool_}
    inputs = {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        shape = [sizes.get(axis.dim_param, axis.dim_value) for axis in tensor.shape.dim]
        data = made[port.name] if port.name in made else random.normal(size=shape)
        inputs[port.name] = np.asarray(data, dtypes[tensor.elem_type])
    return inputs


class Oracle:
    """onnxruntime on one whole, unpadded text at a time, with no cache."""

    def __init__(self, model):
        self._model, self._session = model, Case("", model, []).session()

    def logits(self, tokens, **given):
        return self._session.run(["logits"], feed(self._model, [tokens], **given))[0][0, -1]

    def continued(self, tokens, count, **given):
        tokens = list(tokens)
        for _ in range(count):
            tokens.append(int(self.logits(tokens, **given).argmax()))
        return tokens
