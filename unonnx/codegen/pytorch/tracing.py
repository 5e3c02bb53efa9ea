"""What a bundle needs so that `torch.compile(fullgraph=True)` takes its recurrent layers."""

from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.ops.recurrent import GATES

# Tracing unrolls some of them for each length, so without `fullgraph` they are better left out.
# The mark is that of `torch.compiler.assume_constant_result`, which would take seconds to import.
_DEFINITIONS = '''def allow_recurrent_layers() -> None:
    """`torch.compile(fullgraph=True)` refuses them without this setting."""
    if torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().one_graph:
        torch._dynamo.config.allow_rnn = True


allow_recurrent_layers._dynamo_marked_constant = True  # Run while tracing, and not traced.


def before_forward(model: nn.Module, inputs: tuple) -> None:
    if torch.compiler.is_dynamo_compiling():
        allow_recurrent_layers()
'''
_REGISTERING = "    model.register_forward_pre_hook(before_forward)\n"


def tracing(program: Program) -> tuple[list[str], str]:
    """The definitions to put before `load`, and its line that uses them."""
    is_recurrent = any(node.op in GATES for node in program.tree.ownership.layers)
    return ([_DEFINITIONS], _REGISTERING) if is_recurrent else ([], "")
