"""What a decoder's crate has besides `forward`: `step`, `stream` and `generate`."""

import re
from collections.abc import Iterator
from importlib import resources
from string import Template

from unonnx.codegen.bundle.weights import dtype_code
from unonnx.codegen.burn.syntax import dtype_name, rank_of
from unonnx.codegen.emit.decoding import PADDING_RULES, StepPlan
from unonnx.codegen.emit.gathering import cache_spans
from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.dtypes import BOOL, FLOATS, INT64, DType
from unonnx.decoder import Role

_FOLDER = resources.files("unonnx.codegen.burn") / "template"
# The part of the mask that must have no padding, and when it may all the same.
_FILLED = {
    "masked": (".slice_dim(1, start + length - 1..)", "start > 0 ||"),
    "counted": (".slice_dim(1, if start > 0 { start } else { length - 1 }..)", ""),
    "none": ("", ""),
}
_PROMPT = 'let ids = tokenizer.encode("Once upon a time", true)?.get_ids().to_vec();'
_AFTER_ENCODER = """\
let states = todo!("what the encoder's crate gives for your input");
let ids = vec![0]; // The decoder_start_token_id of the model's config.json.\
"""
_PADDING = "| run prompts of several lengths | Pad them on the left, and set `attention_mask` |\n"
_ENCODER_MASK_FIELD = """\
    /// The same for what the encoder was given.
    pub encoder_attention_mask: Option<Tensor<2, Int>>,"""


def _template(name: str) -> Template:
    return Template((_FOLDER / name).read_text("utf-8"))


def cache_check(program: Program) -> str:
    plan = StepPlan(program)
    past, count = program.top.parameters[plan.input_span.start].name, len(plan.decoder.cache)
    return f'assert!({past}.len() == {count}, "expected {count} cached tensors");'


def decoder_items(program: Program) -> list[str]:
    if program.tree.model.decoder is None:
        return []
    plan = StepPlan(program)
    decoder, states, has_mask = plan.decoder, plan.has_encoder, plan.has_encoder_mask
    (measured, axis), (filled, may_be_padded) = decoder.measure, _FILLED[decoder.padding]
    arguments = ", encoder_hidden_states.clone()" * states
    text = _template("decoder.rs").substitute(
        rank=plan.inputs["past"].rank,
        mutable="mut " * (decoder.stepwise != "never"),
        measured=measured,
        length_axis=axis,
        filled=f"attention_mask.clone(){filled}",
        may_be_padded=may_be_padded,
        padding_rule=PADDING_RULES[decoder.padding],
        body="\n".join(f"        {line}" for line in _step(plan, arguments)),
        encoder_parameter=" encoder_hidden_states: Tensor<3>," * states,
        encoder_mask_parameter=" encoder_attention_mask: Option<Tensor<2, Int>>," * has_mask,
        encoder_mask_field=_ENCODER_MASK_FIELD * has_mask,
        encoder_argument=" encoder_hidden_states," * states,
        encoder_arguments=arguments + ", options.encoder_attention_mask.clone()" * has_mask,
    )
    return [re.sub(r",\n\n(?= +///)", ",\n", text).replace("cache.get(0)", "cache.first()")]


def _step(plan: StepPlan, encoder_arguments: str) -> Iterator[str]:
    decoder = plan.decoder
    if decoder.stepwise != "never":
        others = encoder_arguments + ", encoder_attention_mask.clone()" * plan.has_encoder_mask
        yield "// With a cache, the graph takes one token at a time."
        yield f"if {'start > 0 && ' * (decoder.stepwise == 'after_prompt')}length > 1 {{"
        yield "    let mut step = |at: usize| {"
        yield "        let token = input_ids.clone().slice_dim(1, at..=at);"
        yield "        let mask = Some(attention_mask.clone().slice_dim(1, ..=start + at));"
        yield "        let logits;"
        yield f"        (logits, cache) = self.step(token, cache.split_off(0), mask{others});"
        yield "        logits"
        yield "    };"
        yield "    return ((1..length).fold(step(0), |_, at| step(at)), cache);"
        yield "}"
    if decoder.padding == "counted":
        yield "// The graph only counts a sample's tokens, and wants them first."
        yield "let (input_ids, attention_mask) = if start == 0 {"
        yield "    let places = Tensor::arange(0..length as i64, (&device, DType::I64));"
        yield "    let places = places.unsqueeze() - attention_mask.clone() * length as i64;"
        yield "    let order = places.argsort(1);"
        yield "    (input_ids.gather(1, order.clone()), attention_mask.gather(1, order))"
        yield "} else {"
        yield "    (input_ids, attention_mask)"
        yield "};"
    if "position_ids" in plan.inputs:
        counts = "attention_mask.clone().cumsum(1).slice_dim(1, start..)"
        yield f"let position_ids = ({counts} - 1).clamp_min(0);"
    if "cache_position" in plan.inputs:
        span = "start as i64..(start + length) as i64"
        yield f"let cache_position = Tensor::arange({span}, (&device, DType::I64));"
    if plan.has_encoder:
        needs_length = plan.has_encoder_mask or "encoder_length" in str(_first_shapes(plan))
        yield from ["let [_, encoder_length, _] = encoder_hidden_states.dims();"] * needs_length
    if plan.has_encoder_mask:
        ones = "Tensor::ones([batch, encoder_length], &device)"
        yield f"let encoder_attention_mask = encoder_attention_mask.unwrap_or_else(|| {ones});"
    if "use_cache" in plan.inputs:
        rank = rank_of(plan.inputs["use_cache"])
        yield f"let use_cache = Tensor::from_data({'[' * rank}start > 0{']' * rank}, &device);"
    grows, repeats = plan.pattern(lambda tensor: tensor.grows)
    yield from _past(plan, "cache" if all(grows) else "cache.clone()")
    arguments = [_argument(role, value.dtype) for role, value in plan.inputs.items()]
    call = ("run({}, true)" if plan.takes_flag else "forward({})").format(", ".join(arguments))
    names = plan.result_names("logits", "present" if all(grows) else "mut present")
    yield f"let ({', '.join(names)}) = self.{call};"
    if sources := plan.sources():
        yield f"let present = {sources}.map(|at| present[at].clone()).to_vec();"
    if not all(grows):
        kept = " | ".join(str(at) for at, each in enumerate(grows) if not each)
        place = f"at % {len(grows)}" if repeats > 1 else "at"
        yield "// Only the first step gives the encoder's keys and values."
        yield "for (at, past) in cache.into_iter().enumerate() {"
        yield f"    if matches!({place}, {kept}) {{ present[at] = past; }}"
        yield "}"
    yield "(logits.squeeze_dim(1), present)"


def _first_shapes(plan: StepPlan) -> tuple[list[str], int]:
    shapes, repeats = plan.pattern(lambda tensor: plan.first_sizes(tensor, "encoder_length"))
    return [f"[{', '.join(shape)}]" for shape in shapes], repeats


def _past(plan: StepPlan, cache: str) -> Iterator[str]:
    shapes, repeats = _first_shapes(plan)
    options = f"(&device, {dtype_name(plan.cache_dtype)})"
    if len(shapes) == 1:
        first = f"vec![Tensor::zeros({shapes[0]}, {options}); {repeats}]"
    else:
        layer = f"[{', '.join(shapes)}].repeat({repeats})"
        first = f"{layer}.into_iter().map(|shape| Tensor::zeros(shape, {options})).collect()"
    yield f"let past = if cache.is_empty() {{ {first} }} else {{ {cache} }};"


def _argument(role: Role, dtype: DType) -> str:
    is_made_so = role in ("attention_mask", "position_ids", "cache_position") and dtype == INT64
    if is_made_so or role in ("past", "use_cache", "encoder_hidden_states"):
        return role
    if dtype == BOOL:
        return f"{role}.bool()"
    return f"{role}.cast({'Float' if dtype in FLOATS else 'Int'}DType::{dtype_code(dtype)})"


def with_cache_gathered(program: Program, arguments: list[str]) -> list[str]:
    """The arguments of `forward`, given one for each input of the graph."""
    cache, _ = cache_spans(program.tree.model)
    if not (cached := arguments[cache]):
        return arguments
    items = f"{cached[0]}; {len(cached)}" if len(set(cached)) == 1 else ", ".join(cached)
    return [*arguments[: cache.start], f"vec![{items}]", *arguments[cache.stop :]]


def output_places(program: Program) -> list[str]:
    """Where each output of the graph is in `outputs`, which `forward` has returned."""
    count, (_, cache) = len(program.tree.model.outputs), cache_spans(program.tree.model)
    places = [f"outputs.{at}" for at in range(count)] if count > 1 else ["outputs"]
    if cached := places[cache]:
        items = (f"{cached[0]}[{at}].clone()" for at in range(len(cached)))
        places[cache.start :] = [*items, *places[cache.start + 1 :]]
    return places[:count]


def generating_section(program: Program) -> str:
    """For the README."""
    if (decoder := program.tree.model.decoder) is None:
        return ""
    has_encoder = bool(decoder.input_for("encoder_hidden_states"))
    return _template("generating.md").substitute(
        prompt=_AFTER_ENCODER if has_encoder else _PROMPT,
        encoder="states, " * has_encoder,
        padding=_PADDING * (decoder.padding != "none"),
    )


def example_steps(program: Program) -> str:
    """The part of the example program that runs `step`."""
    model = program.tree.model
    if model.decoder is None:
        return ""
    plan, encoder = StepPlan(program), ""
    if plan.has_encoder:
        dtype = dtype_code(plan.inputs["encoder_hidden_states"].dtype)
        encoder += f', inputs.read("step.encoder_hidden_states", Dtype::{dtype}, 3)?'
    if plan.has_encoder_mask:
        encoder += ', Some(inputs.read("step.encoder_attention_mask", Dtype::I64, 2)?)'
    logits = next(port for port in model.outputs if port.name == plan.decoder.logits)
    logits_type = f"Dtype::{dtype_code(logits.dtype)}, 3"
    return _template("steps.rs").substitute(encoder=encoder, logits=logits_type)
