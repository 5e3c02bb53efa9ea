"""The README of a PyTorch bundle. Each of its blocks runs as it stands."""

from unonnx.codegen.bundle.readme import readme, template
from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.dtypes import HALVES
from unonnx.codegen.pytorch.printer import PACKAGE
from unonnx.codegen.pytorch.syntax import dtype_name

_UNTRAINABLE = """The model has no float weights to train. If its weights are quantised, \
`unonnx convert --dequantize`
makes ordinary layers of them.
"""
_PROMPT = 'input_ids = torch.tensor([tokenizer.encode("Once upon a time").ids])'
_AFTER_ENCODER = """\
states = ...  # What the encoder's bundle gives for your input.
input_ids = torch.tensor([[0]])  # The decoder_start_token_id of the model's config.json.\
"""
_PADDING = "| run prompts of several lengths | Pad them on the left, and give `attention_mask=` |\n"
_WIDE = "x.float() if x.is_floating_point() else x"


def torch_readme(program: Program) -> str:
    is_tuple = len(program.tree.model.outputs) > 1
    shown = "[output.shape for output in outputs]" if is_tuple else "output.shape"
    if not all(port.is_tensor for port in program.tree.model.outputs):
        shown = "outputs" if is_tuple else "output"
    return readme(
        program,
        PACKAGE,
        result="outputs" if is_tuple else "output",
        shown=shown,
        generating=_generating(program),
        training=_training(program),
    )


def _generating(program: Program) -> str:
    if (decoder := program.tree.model.decoder) is None:
        return ""
    has_encoder = bool(decoder.input_for("encoder_hidden_states"))
    return template(PACKAGE, "generating.md").substitute(
        name=program.options.name,
        prompt=_AFTER_ENCODER if has_encoder else _PROMPT,
        encoder=", encoder_hidden_states=states" * has_encoder,
        padding=_PADDING * (decoder.padding != "none"),
    )


def _wide_inputs(program: Program) -> str:
    if any(port.is_sequence for port in program.tree.model.inputs):
        each = f"[{_WIDE} for x in x] if isinstance(x, list) else {_WIDE}"
        return f"[{each} for x in example_inputs()]"
    return f"[{_WIDE} for x in example_inputs()]"


def _training(program: Program) -> str:
    tree, usage = program.tree, program.tree.usage
    if usage.trained_output is None:
        return _UNTRAINABLE
    half = next((dtype for dtype in HALVES if dtype in tree.working_dtypes), None)
    # A batch norm can't learn its statistics from one sample.
    is_batch = all(example.shape[0] > 1 for example in usage.examples[:1] if example.shape)
    has_statistics = any(node.op == "batch_norm" for node in tree.root.nodes())
    position = f"[{usage.trained_output}]" if len(tree.model.outputs) > 1 else ""
    return template(PACKAGE, "training.md").substitute(
        name=program.options.name,
        load="load(dtype=torch.float32)" if half else "load()",
        mode=".train()" if is_batch or not has_statistics else "",
        remark="  # An optimiser's steps need float32." if half else "",
        inputs=_wide_inputs(program) if half else "example_inputs()",
        position=position + "[0]" * tree.model.outputs[usage.trained_output].is_sequence,
        narrowing=f", dtype={dtype_name(half)}" if half else "",
    )
