"""What a user can choose about a conversion, shared by the command line, Python and REST."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

Target = Literal["pytorch", "burn"]
Device = Literal["auto", "cpu", "cuda"]


class Options(BaseModel):
    """The `options` of a conversion."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_by_name=True, serialize_by_alias=True
    )

    # `validate` is taken by BaseModel.
    run_validation: bool = Field(
        default=True, alias="validate", description="Run the bundle against the original."
    )
    simplify: bool = Field(default=True, description="Fold constants and recover layers.")
    dims: dict[str, NonNegativeInt] = Field(
        default_factory=dict, description="Sizes for named axes in generated validation inputs."
    )
    rtol: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        description="Relative tolerance for float outputs. By default it follows their type.",
    )
    atol: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        description="Absolute tolerance for float outputs. By default it follows their scale.",
    )
    device: Device = Field(default="auto", description="Where a PyTorch bundle is validated.")
    layers: bool = Field(
        default=False, description="Measure the error of each layer even when the outputs match."
    )
