"""The contents of a bundle's `report.json`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from unonnx.decoder import Decoder
from unonnx.options import Options, Target

REPORT_FILE = "report.json"

Verdict = Literal["match", "mismatch", "inconclusive", "not_run"]
Outcome = Literal["match", "mismatch", "inconclusive"]
Method = Literal["end_to_end", "layer_by_layer"]
Edge = Literal[
    "one",
    "least",
    "empty",
    "broadcast",
    "negative_index",
    "large",
    "nonfinite",
    "selection",
    "branch",
    "batch",
    "decoding",
    "threshold",
    "category",
    "support_vector",
]
# Where onnxruntime's result is not the only right one, or not the most exact.
Leeway = Literal[
    "accuracy_level",
    "bfloat16_kernel",
    "integer_resize",
    "unsorted_top_k",
    "sigmoid_tail",
    "tied_votes",
    "unwritten_rows",
]
# Those in which onnxruntime rounds the activations of MatMulNBits.
ROUNDING_LEEWAYS: frozenset[Leeway] = frozenset({"accuracy_level", "bfloat16_kernel"})
HostCause = Literal["disk_full", "out_of_memory", "killed", "system"]
Action = Literal[
    "validate",
    "fill_in_functions",
    "install_rust",
    "install_torch",
    "give_inputs",
    "give_supported_inputs",
    "raise_run_timeout",
    "free_disk",
    "add_memory",
    "retry",
    "fix_source",
    "loosen_tolerance",
    "use_full_precision",
    "check_yourself",
    "report_bug",
]


class TensorType(BaseModel):
    """The element type, by its NumPy name, and the shape of a tensor."""

    dtype: str
    shape: list[int]

    def __str__(self) -> str:
        return f"{self.dtype}{self.shape}"


class Tolerance(BaseModel):
    """An element passes when |actual - expected| <= absolute + relative * |expected|."""

    relative: float
    absolute: float


class Bucket(BaseModel):
    """The elements whose absolute error is over a tenth of `up_to`, and at most `up_to`."""

    up_to: float = Field(description="A power of ten, or 0 for the elements that are equal.")
    count: int


class NonFinite(BaseModel):
    """The NaN and Inf elements of a tensor."""

    nan: int
    inf: int
    first_indices: list[list[int]] = Field(description="The positions of the first few.")


class Errors(BaseModel):
    """How far a value is from the reference's. Figures cover elements finite on both sides.

    A relative error is an element's error over |expected| + RMS(expected), so it stays
    meaningful near zero.
    """

    elements_out_of_tolerance: int
    share_out_of_tolerance: float = 0.0
    nonfinite_mismatches: int = Field(description="Elements where NaN or Inf isn't matched.")
    max_absolute: float | None = None
    mean_absolute: float | None = None
    rmse: float | None = None
    max_relative: float | None = None
    rms_relative: float | None = None
    cosine: float | None = Field(default=None, description="Shown, but never used to decide.")
    worst_index: list[int] | None = Field(
        default=None, description="The element that is furthest off, measured by its tolerance."
    )
    histogram: list[Bucket] = []


class Noise(BaseModel):
    """How far an output of the reference moves when only its rounding changes."""

    max_absolute: float | None = Field(description="Null when its shape changes.")
    exceeds_tolerance: bool
    distance: float | None = Field(default=None, description="As an output's `distance`.")


class Unrounded(BaseModel):
    """Distances from the result in which MatMulNBits doesn't round its activations."""

    distance: float = Field(description="The bundle's.")
    reference_distance: float


class OutputResult(BaseModel):
    """One output of one run, against the reference."""

    name: str
    verdict: Outcome
    reason: str | None = None
    expected: TensorType
    actual: TensorType | None = None
    tolerance: Tolerance | None = None
    errors: Errors | None = None
    expected_nonfinite: NonFinite | None = None
    actual_nonfinite: NonFinite | None = None
    reference_noise: Noise | None = Field(default=None, description="Measured if they differ.")
    distance: float | None = Field(
        default=None,
        description="If every layer is right: the RMS error over the spread of its values.",
    )
    unrounded: Unrounded | None = None


class Place(BaseModel):
    """An ONNX node, and where the source computes it."""

    node: str
    operator: str = ""
    module: str = Field(default="", description="Such as encoder.layer.3.output.")
    file: str
    line: int
    pass_number: int = Field(default=1, description="Which run of this line it is, from 1.")
    pass_count: int = Field(default=1, description="How often the line ran.")


class LayerResult(Place):
    """The error that one step adds, when both sides start it from the same values."""

    value: str
    verdict: Outcome
    reason: str | None = None
    max_absolute: float | None = None
    rms_relative: float | None = None


class Divergence(Place):
    """The first ONNX node whose value differs, and where the source computes it."""

    input_set: str = ""
    reason: str = ""
    covered_nodes: list[str] = Field(default=[], description="All nodes in the failing step.")
    fusions: list[str] = Field(default=[], description="The rules that merged those nodes.")


class Latency(BaseModel):
    """Seconds for one forward pass. onnxruntime runs on the CPU, with optimisations on."""

    bundle: float | None = None
    onnxruntime: float | None = None


class InputSetResult(BaseModel):
    """One run of the bundle."""

    name: str
    seed: int | None = Field(description="Null when the user gave the inputs.")
    inputs: dict[str, TensorType]
    edge: Edge | None = Field(default=None, description="Null for an ordinary set.")
    method: Method = "end_to_end"
    outputs: list[OutputResult] = []
    stored: list[OutputResult] = Field(
        default=[], description="Against the outputs that came with these inputs, if any did."
    )
    error: str | None = Field(default=None, description="Why the bundle gave no outputs.")
    declined: str | None = Field(default=None, description="The condition that it doesn't meet.")
    set_aside: str | None = Field(default=None, description="Why an edge set proves nothing.")
    leeway: list[Leeway] = []
    latency: Latency = Latency()
    layers: list[LayerResult] = []


class SkippedSet(BaseModel):
    """An edge that the bundle wasn't run on."""

    name: str
    edge: Edge
    reason: str


class Branch(BaseModel):
    """One side of an `If`."""

    node: str
    side: Literal["then", "else"]


class Coverage(BaseModel):
    """What the input sets leave out."""

    skipped: list[SkippedSet] = []
    branches: int = 0
    branches_taken: int = 0
    untaken_branches: list[Branch] = Field(default=[], description="Without those inside them.")


class DrawResult(BaseModel):
    """The bundle's draws for one random node, against the distribution that the node asks for."""

    node: str
    operator: str
    verdict: Outcome
    count: int
    distance: float = Field(description="The largest gap between the two distribution functions.")
    allowed_distance: float


class ModuleOutline(BaseModel):
    """A module, layer or tensor of the generated model."""

    name: str = Field(description="Within its parent, such as layer.3.")
    type: str
    file: str
    line: int = Field(description="Where its class is defined, or else where its field is.")
    parameter_count: int
    inputs: list[str]
    outputs: list[str]
    children: list["ModuleOutline"] = []


class CustomFunction(BaseModel):
    """A function that stands for an unknown operator, and that the user has to fill in."""

    name: str
    operator: str
    file: str
    line: int


class Condition(BaseModel):
    """What the bundle needs of its inputs, though the original doesn't. It raises for others."""

    node: str
    operator: str
    needs: str


class Batch(BaseModel):
    """What became of a batch that the file fixes at 1."""

    is_free: bool
    inputs: dict[str, int] = Field(default={}, description="Its axis. Samples share the others.")
    outputs: dict[str, int] = Field(default={}, description="As for the inputs.")
    reason: str | None = Field(default=None, description="Why it stays fixed.")
    node: str | None = Field(default=None, description="The first that prevents freeing it.")
    operator: str | None = None


class HalfPrecision(BaseModel):
    """What storing weights as float16 saves, and the worst error of an output with them."""

    tensors: int
    bytes_saved: int
    max_absolute: float | None = None
    rms_relative: float | None = None


class Dequantized(BaseModel):
    """How far a dequantised bundle's float outputs are from the quantised file's, at worst."""

    max_absolute: float
    rms_relative: float
    cosine: float | None = None


class Requantized(BaseModel):
    """What rounding the changed weights to the file's codes did."""

    tensors: int
    worst: str
    rms_relative: float = Field(description="The worst tensor's error, over its size.")
    outgrown_ranges: dict[str, float] | None = Field(
        default=None,
        description="Activations whose stored range cuts off more than it did, with that share. "
        "Null if none has a stored range, or the file wasn't run.",
    )


class Update(BaseModel):
    """How the model that the report is about was made from an original and new weights."""

    original_sha256: str
    keys: int
    changed_keys: int
    resized_keys: list[str] = []
    added_tensors: list[str] = Field(default=[], description="For weights that were stored once.")
    requantized: Requantized | None = None


class HostFault(BaseModel):
    """A fault of the machine, which says nothing about the model or its bundle."""

    cause: HostCause = Field(description="`system` is any other, such as too many open files.")
    signal: int | None = Field(default=None, description="The one that killed the process.")
    detail: str


class NextStep(BaseModel):
    """What to do about a verdict, for each kind of report to put in its own words."""

    action: Action
    file: str | None = Field(default=None, description="In the bundle: where to start.")
    line: int | None = None
    seconds: float | None = Field(default=None, description="The deadline that passed.")

    @classmethod
    def after(cls, fault: HostFault) -> Self:
        actions: dict[HostCause, Action] = {"disk_full": "free_disk", "out_of_memory": "add_memory"}
        return cls(action=actions.get(fault.cause, "retry"))


class Report(BaseModel):
    """Whether a bundle computes what its ONNX model does, and the evidence."""

    schema_version: Literal[1] = 1
    target: Target
    verdict: Verdict
    reason: str
    method: Method | None = Field(default=None, description="How a `match` was reached.")
    next_step: NextStep | None = Field(default=None, description="For any verdict but `match`.")
    host_fault: HostFault | None = Field(default=None, description="What caused a `not_run`.")
    divergence: Divergence | None = None
    notes: list[str] = []

    model_sha256: str
    unused_files: list[str] = Field(default=[], description="Given, but of no use to anything.")
    options: Options = Options()
    # Known from the conversion, so null when a bundle is checked without its earlier report.
    parameter_count: int | None = None
    operators_before: dict[str, int] | None = None
    operators_after: dict[str, int] | None = None
    is_random: bool | None = None
    disabled_fusions: list[str] = Field(default=[], description="Left out after a mismatch.")
    files: dict[str, str] = Field(default={}, description="Each file's SHA-256, as generated.")
    structure: ModuleOutline | None = None
    custom_functions: list[CustomFunction] = []
    conditions: list[Condition] = []
    batch: Batch | None = Field(default=None, description="Null unless the file fixes it at 1.")
    decoder: Decoder | None = Field(default=None, description="Null unless it can generate.")
    half_precision: HalfPrecision | None = Field(
        default=None, description="Null unless some weights are stored as float16."
    )
    dequantized: Dequantized | None = Field(
        default=None, description="Null unless the bundle was dequantised and has been run."
    )
    update: Update | None = Field(default=None, description="Null but for `unonnx update`.")

    reference: Literal["onnxruntime", "onnx.reference"] | None = None
    device: str | None = Field(default=None, description="Where the bundle really ran.")
    versions: dict[str, str] = {}
    timings: dict[str, float] = Field(default={}, description="Seconds per stage.")
    input_sets: list[InputSetResult] = []
    coverage: Coverage | None = None
    draws: list[DrawResult] = []

    @classmethod
    def read(cls, bundle: Path) -> Self:
        """The report in a bundle's folder."""
        return cls.model_validate_json((bundle / REPORT_FILE).read_bytes())

    def write(self, bundle: Path) -> None:
        """Write the report into a bundle's folder, replacing an earlier one in a single step."""
        partial = bundle / f".{REPORT_FILE}.partial"
        partial.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
        partial.replace(bundle / REPORT_FILE)
