"""The methods of a decoder: `step`, `stream` and `generate`."""

from collections.abc import Iterator
from importlib import resources
from string import Template

from unonnx.codegen.emit.decoding import PADDING_RULES, StepPlan
from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.dtypes import INT64, DType, is_pinned
from unonnx.codegen.pytorch.syntax import dtype_name
from unonnx.codegen.source.names import unique
from unonnx.decoder import Role

_TEMPLATE = resources.files("unonnx.codegen.pytorch") / "template" / "decoder.py.txt"
_BAD_PADDING = {
    "masked": "not cache and not attention_mask[:, -1].all()",
    "counted": "not attention_mask[:, start or -1 :].all()",
    "none": "not attention_mask.all()",
}


def gathered_parameters(program: Program) -> tuple[list[str], list[str]]:
    """The parameters of a decoder's `forward`, and the lines that take them apart."""
    plan, variables = StepPlan(program), program.top.parameters
    at, count = plan.input_span.start, len(plan.decoder.cache)
    leading, past, trailing = variables[:at], variables[at], variables[at + 1 : len(plan.inputs)]
    rest = unique("inputs", (), [var.name for var in variables]) if trailing else past.name
    parameters = [*(f"{var.name}: {var.annotation}" for var in leading), f"*{rest}: Tensor"]
    parameters += [f"{variables[-1].name}: bool = False"] * plan.takes_flag
    names = ", ".join([f"*{past.name}", *(var.name for var in trailing)])
    return parameters, [
        *([f"{names} = {rest}"] if trailing else []),
        f"if len({past.name}) != {count}:",
        f'    raise TypeError(f"expected {count} cached tensors, not {{len({past.name})}}")',
    ]


def decoder_methods(program: Program) -> list[str]:
    if program.tree.model.decoder is None:
        return []
    plan = StepPlan(program)
    encoder = ["encoder_hidden_states: Tensor"] * plan.has_encoder
    encoder += ["encoder_attention_mask: Tensor | None = None"] * plan.has_encoder_mask
    names = [parameter.partition(":")[0] for parameter in encoder]
    arguments = "".join(f", {name}={name}" for name in names)
    measured, axis = plan.decoder.measure
    text = Template(_TEMPLATE.read_text("utf-8")).substitute(
        encoder_parameters="".join(f"    {each}," for each in ["*"] * bool(encoder) + encoder),
        encoder_options="".join(f"    {each}," for each in encoder),
        encoder_arguments=arguments,
        measured=measured,
        length_axis=axis,
        bad_padding=_BAD_PADDING[plan.decoder.padding],
        padding_rule=PADDING_RULES[plan.decoder.padding],
        body="\n".join(f"    {line}" for line in _step(program, plan, arguments)),
    )
    return text.splitlines()


def _step(program: Program, plan: StepPlan, encoder_arguments: str) -> Iterator[str]:
    decoder = plan.decoder
    if decoder.stepwise != "never":
        condition = "length > 1" if decoder.stepwise == "always" else "cache and length > 1"
        yield f"if {condition}:  # With a cache, the graph takes one token at a time."
        yield "    for at in range(length):"
        yield "        token, mask = input_ids[:, at : at + 1], attention_mask[:, : start + at + 1]"
        yield f"        logits, cache = self.step(token, cache, mask{encoder_arguments})"
        yield "    return logits, cache"
    if decoder.padding == "counted":
        yield "if not cache:  # The graph only counts a sample's tokens, and wants them first."
        yield "    attention_mask, order = attention_mask.sort(descending=True, stable=True)"
        yield "    input_ids = input_ids.gather(1, order)"
    if "position_ids" in plan.inputs:
        yield "position_ids = (attention_mask.long().cumsum(dim=1)[:, start:] - 1).clamp(min=0)"
    if "cache_position" in plan.inputs:
        yield "cache_position = torch.arange(start, start + length, device=device)"
    if plan.has_encoder_mask:
        yield "if encoder_attention_mask is None:"
        yield "    encoder_attention_mask = torch.ones_like(encoder_hidden_states[..., 0])"
    if "use_cache" in plan.inputs:
        flag = "[" * (rank := plan.inputs["use_cache"].rank) + "bool(cache)" + "]" * rank
        yield f"use_cache = torch.tensor({flag}, device=device)"
    yield from _past(program, plan)
    arguments = [_argument(program, role, x.dtype) for role, x in plan.inputs.items()]
    arguments += [f"{program.top.parameters[-1].name}=True"] * plan.takes_flag
    yield "with torch.inference_mode():"
    results = ", ".join(plan.result_names("logits", "*present"))
    yield f"    {results} = self({', '.join(arguments)})"
    if sources := plan.sources():
        yield f"present = [present[at] for at in {sources}]"
    grows, repeats = plan.pattern(lambda tensor: tensor.grows)
    if not all(grows):
        yield "if cache:  # Only the first step gives the encoder's keys and values."
        for at in (at for at, each in enumerate(grows) if not each):
            span = f"{at}::{len(grows)}" if repeats > 1 else at
            yield f"    present[{span}] = cache[{span}]"
    yield "return logits[:, -1].clone(), present  # Only a copy may be changed in place."


def _past(program: Program, plan: StepPlan) -> Iterator[str]:
    length = "encoder_hidden_states.shape[1]"
    shapes, repeats = plan.pattern(lambda tensor: ", ".join(plan.first_sizes(tensor, length)))
    yield "past = cache"
    yield "if not past:"
    yield f"    dtype = {_dtype(program, plan.cache_dtype)}"
    if len(shapes) == 1:
        yield f"    past = [torch.zeros({shapes[0]}, dtype=dtype, device=device)] * {repeats}"
        return
    yield f"    shapes = [{', '.join(f'({shape})' for shape in shapes)}]"
    layer = "[torch.zeros(shape, dtype=dtype, device=device) for shape in shapes]"
    yield f"    past = {layer} * {repeats}"


def _dtype(program: Program, dtype: DType) -> str:
    """The model's float type follows a cast of the model."""
    tree = program.tree
    follows = dtype in tree.working_dtypes and not is_pinned(dtype)
    is_told = follows and tree.trainable and not tree.has_mixed_parameters
    return "next(self.parameters()).dtype" if is_told else dtype_name(dtype)


def _argument(program: Program, role: Role, dtype: DType) -> str:
    if role == "past":
        return "*past"
    is_made_so = role in ("input_ids", "position_ids", "cache_position") and dtype == INT64
    if is_made_so or role in ("use_cache", "encoder_hidden_states"):
        return role
    return f"{role}.long()" if dtype == INT64 else f"{role}.to({_dtype(program, dtype)})"
