"""Which ONNX operators each target supports, in a form that needs no compiler to read."""

from pydantic import BaseModel, Field

from unonnx.options import Target


class OperatorSupport(BaseModel):
    name: str
    domain: str = Field(description="Empty for the default domain.")
    targets: dict[Target, bool] = Field(
        description="A supported operator may still refuse a rare attribute value or element type."
    )


class OperatorTable(BaseModel):
    oldest_opset: int = Field(description="Older models are upgraded where onnx can do that.")
    newest_opset: int
    items: list[OperatorSupport]
