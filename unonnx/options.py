"""What a user can choose about a conversion, shared by the command line, Python and REST."""

import keyword
import re
import sys
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

Target = Literal["pytorch", "burn"]
Device = Literal["auto", "cpu", "cuda", "wgpu"]
LoadStrategy = Literal["file", "embedded", "bytes", "none"]
Precision = Literal["full", "half"]
# A fixed size, the name of a dynamic axis, or None for a dynamic one without a name.
Axis = (
    Annotated[int, Field(ge=0, lt=2**31, strict=True)]
    | Annotated[str, Field(pattern=r"^[A-Za-z_]\w{0,63}$")]
    | None
)

# The options that shape a bundle, as opposed to those that steer its validation.
GENERATION_OPTIONS = (
    "name",
    "shape",
    "simplify",
    "partition",
    "strip_prefix",
    "fixed_batch",
    "precision",
    "dequantize",
    "load_strategy",
    "single_file",
    "kernels",
    "allow_custom_ops",
    "dump_graph",
)


# What a module of the same name would hide from the bundle, or from the program around it.
_PYTHON_NAMES = {*keyword.kwlist, *sys.stdlib_module_names, "numpy", "safetensors", "torch"}
_RUST_NAMES = """abstract alloc as async await become box break build const continue core crate deps
do dyn else enum examples extern false final fn for gen if impl in incremental let loop macro match
mod move mut override priv proc_macro pub ref return self Self static std struct super test trait
true try type typeof unsafe unsized use virtual where while yield"""


class Options(BaseModel):
    """The `options` of a conversion."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_by_name=True, serialize_by_alias=True
    )

    # `validate` is taken by BaseModel.
    run_validation: bool = Field(
        default=True, alias="validate", description="Run the bundle against the original."
    )
    name: str = Field(
        default="model",
        title="Module or crate name",
        description="The name of the Python module, or of the crate.",
        exclude_if=lambda name: name == "model",
    )
    shape: dict[str, Annotated[list[Axis], Field(max_length=32)]] = Field(
        default_factory=dict,
        title="Input shapes",
        description="The shapes of inputs that the file leaves open.",
        exclude_if=lambda shapes: not shapes,
    )
    simplify: bool = Field(default=True, description="Fold constants and recover layers.")
    dims: dict[str, NonNegativeInt] = Field(
        default_factory=dict,
        title="Axis sizes",
        description="Sizes for named axes in generated validation inputs.",
    )
    rtol: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        title="Relative tolerance",
        description="Relative tolerance for float outputs. By default it follows their type.",
    )
    atol: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        title="Absolute tolerance",
        description="Absolute tolerance for float outputs. By default it follows their scale.",
    )
    run_timeout: float | None = Field(
        default=None,
        gt=0,
        le=7 * 24 * 3600,
        title="Run timeout",
        description="Seconds for one run of the original, or of the bundle. 45 by default.",
        # Earlier versions refuse an option that they don't know, in a report too.
        exclude_if=lambda seconds: seconds is None,
    )
    device: Device = Field(
        default="auto", description="Where the bundle is validated. wgpu is for Burn."
    )
    layers: bool = Field(
        default=False,
        title="Error by layer",
        description="Measure the error of each layer even when the outputs match.",
    )
    partition: bool = Field(
        default=True, description="Split code that the model doesn't name into blocks and stages."
    )
    strip_prefix: str = Field(
        default="",
        max_length=200,
        title="Strip prefix",
        description="Drop this from the start of the weights' keys, such as net.timm_model.",
        exclude_if=lambda prefix: not prefix,
    )
    fixed_batch: bool = Field(
        default=False,
        title="Fixed batch",
        description="Keep a batch of 1 as it is. By default the bundle takes any, where it can.",
    )
    precision: Precision = Field(
        default="full", description="half stores weights as float16. They are widened on loading."
    )
    dequantize: bool = Field(
        default=False,
        description="Make ordinary float layers of quantised ones.",
        exclude_if=lambda is_chosen: not is_chosen,
    )
    load_strategy: LoadStrategy = Field(
        default="file",
        title="Load strategy",
        description="Where the crate's constructors get the weights from.",
        json_schema_extra={"x-target": "burn"},
    )
    single_file: bool = Field(
        default=False,
        title="Single file",
        description="Write the model as model.rs, which another crate can include!.",
        json_schema_extra={"x-target": "burn"},
    )
    kernels: bool | None = Field(
        default=None,
        description="Add faster CPU kernels. By default a crate has them, and a single file not.",
        json_schema_extra={"x-target": "burn", "enum": [True, False]},
        exclude_if=lambda choice: choice is None,
    )
    allow_custom_ops: bool = Field(
        default=False,
        title="Allow custom operators",
        description="Give each unknown operator a function for you to fill in.",
    )
    dump_graph: bool = Field(
        default=False,
        title="Dump the graph",
        description="Add graph.txt: the graph that the source was written from.",
    )

    @property
    def has_kernels(self) -> bool:
        """A single file's host would have to add dependencies for them."""
        return not self.single_file if self.kernels is None else self.kernels

    def misfit(self, target: Target) -> str | None:
        """Why these options make no sense for a target."""
        for_burn = {
            f"The load strategy {self.load_strategy}": self.load_strategy != "file",
            "A single file": self.single_file,
            "Adding kernels": self.kernels,
            "The device wgpu": self.device == "wgpu",
        }
        chosen = [what for what, is_chosen in for_burn.items() if is_chosen]
        if chosen and target != "burn":
            return f"{chosen[0]} needs the target burn."
        return self._misfit_of_name(target)

    def _misfit_of_name(self, target: Target) -> str | None:
        is_crate = target == "burn"
        if not re.fullmatch(rf"[A-Za-z][\w{'-' * is_crate}]{{0,63}}", self.name, re.ASCII):
            signs = "underscores and hyphens" if is_crate else "and underscores"
            return (
                f"The name {self.name!r} must begin with a letter, "
                f"and have at most 64 ASCII letters, digits, {signs}."
            )
        if self.name.replace("-", "_") in (_RUST_NAMES.split() if is_crate else _PYTHON_NAMES):
            return f"The name {self.name!r} is taken in {'Rust' if is_crate else 'Python'}."
        return None

    def source_file(self, target: Target) -> str:
        """The file of a bundle that holds the model's code."""
        if target == "pytorch":
            return f"{self.name}.py"
        return f"{self.name}.rs" if self.single_file else "src/lib.rs"
