"""The README of a crate. Its program runs as it stands."""

from unonnx.codegen.bundle.readme import readme, template
from unonnx.codegen.bundle.weights import dtype_code
from unonnx.codegen.burn.decoding import generating_section, output_places, with_cache_gathered
from unonnx.codegen.burn.loaders import load_call, load_imports
from unonnx.codegen.emit.program import Program
from unonnx.codegen.ir.dtypes import BOOL, FLOATS
from unonnx.codegen.ir.graph import Port
from unonnx.codegen.structure.examples import Example

_PACKAGE = "unonnx.codegen.burn"


def crate_readme(program: Program, library: str, has_kernels: bool) -> str:
    options, kernels = program.options, ""
    if has_kernels:
        name = "kernels_in_file.md" if options.single_file else "kernels.md"
        kernels = template(_PACKAGE, name).template
    return readme(
        program,
        _PACKAGE,
        source=options.source_file("burn"),
        main=_main(program, library),
        kernels=kernels,
        generating=generating_section(program),
    )


def _main(program: Program, library: str) -> str:
    examples = program.tree.usage.examples
    inputs, outputs = program.tree.model.inputs, program.tree.model.outputs
    tensors = with_cache_gathered(program, [*map(_argument, examples, inputs)])
    arguments = "".join(f"        {tensor},\n" for tensor in tensors)
    names = ["DType"] * any(e.dtype != BOOL for e in examples) + ["Device"]
    names += ["Int"] * any(e.dtype not in FLOATS for e in examples) + ["Tensor"] * bool(examples)
    first = output_places(program)[0]
    shown = "is_some" if outputs[0].is_optional else "len" if outputs[0].is_sequence else "dims"
    return (
        f"use {library}::{{Model, burn}};\n"
        f"{load_imports(program)}use burn::tensor::{{{', '.join(names)}}};\n\n"
        "fn main() -> Result<(), Box<dyn std::error::Error>> {\n"
        "    let device = Device::default();\n"
        f"    let model = {load_call(program, f'{library}::WEIGHTS_FILE')};\n"
        f"    let outputs = model.forward(\n{arguments}    );\n"
        f'    println!("{{:?}}", {first}.{shown}());\n'
        "    Ok(())\n"
        "}\n"
    )


def _argument(example: Example, port: Port) -> str:
    text = f"vec![{_tensor(example)}; {example.length}]" if port.is_sequence else _tensor(example)
    return f"Some({text})" if port.is_optional else text


def _tensor(example: Example) -> str:
    shape = list(example.shape or [1])
    if example.dtype == BOOL:
        return f"Tensor::<{len(shape)}, Int>::ones({shape}, &device).bool()"
    kind = "" if example.dtype in FLOATS else ", Int"
    number = {"floats": 0.5, "number": example.number}.get(example.fill, 0)
    options = f"(&device, DType::{dtype_code(example.dtype)})"
    return f"Tensor::<{len(shape)}{kind}>::full({shape}, {number}, {options})"
