"""The contents of a bundle's `report.json`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from unonnx.options import Options, Target

REPORT_FILE = "report.json"

Verdict = Literal["match", "mismatch", "inconclusive", "not_run"]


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


class Errors(BaseModel):
    """How far an output is from the reference's. Figures cover elements finite on both sides."""

    elements_out_of_tolerance: int
    nonfinite_mismatches: int = Field(description="Elements where NaN or Inf isn't matched.")
    max_absolute: float | None = None
    mean_absolute: float | None = None
    rmse: float | None = None
    cosine: float | None = Field(default=None, description="Shown, but never used to decide.")
    worst_index: list[int] | None = Field(
        default=None, description="The element that is furthest off, measured by its tolerance."
    )


class OutputResult(BaseModel):
    """One output of one run, against the reference."""

    name: str
    verdict: Literal["match", "mismatch", "inconclusive"]
    reason: str | None = None
    expected: TensorType
    actual: TensorType | None = None
    tolerance: Tolerance | None = None
    errors: Errors | None = None


class InputSetResult(BaseModel):
    """One run of the bundle."""

    name: str
    seed: int | None = Field(description="Null when the user gave the inputs.")
    inputs: dict[str, TensorType]
    outputs: list[OutputResult] = []
    error: str | None = Field(default=None, description="Why the bundle gave no outputs.")


class Divergence(BaseModel):
    """The first ONNX node whose value differs, and where the source computes it."""

    node: str
    file: str
    line: int


class Report(BaseModel):
    """Whether a bundle computes what its ONNX model does, and the evidence."""

    schema_version: Literal[1] = 1
    target: Target
    verdict: Verdict
    reason: str
    divergence: Divergence | None = None

    model_sha256: str
    options: Options = Options()
    # Known from the conversion, so null when a bundle is checked without its earlier report.
    parameter_count: int | None = None
    operators_before: dict[str, int] | None = None
    operators_after: dict[str, int] | None = None
    is_random: bool | None = None

    reference: Literal["onnxruntime", "onnx.reference"] | None = None
    device: str | None = Field(default=None, description="Where the bundle really ran.")
    versions: dict[str, str] = {}
    timings: dict[str, float] = Field(default={}, description="Seconds per stage.")
    input_sets: list[InputSetResult] = []

    @classmethod
    def read(cls, bundle: Path) -> Self:
        """The report in a bundle's folder."""
        return cls.model_validate_json((bundle / REPORT_FILE).read_bytes())

    def write(self, bundle: Path) -> None:
        """Write the report into a bundle's folder, replacing an earlier one in a single step."""
        partial = bundle / f".{REPORT_FILE}.partial"
        partial.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
        partial.replace(bundle / REPORT_FILE)
