"""What each input and output of a language model is for."""

from typing import Literal

from pydantic import BaseModel, Field

Role = Literal[
    "input_ids",
    "attention_mask",
    "position_ids",
    "cache_position",
    "encoder_hidden_states",
    "encoder_attention_mask",
    "use_cache",
    "past",
]
Padding = Literal["masked", "counted", "none"]
Stepwise = Literal["never", "after_prompt", "always"]


class CacheTensor(BaseModel):
    """An input that one step takes, and the output that gives it for the next."""

    past: str
    present: str
    shape: list[int] = Field(description="For one sample, before the first step.")
    batch_axis: int | None = Field(description="Null if the file fixes the batch.")
    length_axis: int | None = Field(description="Null if the file fixes the encoder's length.")
    grows: bool = Field(description="False for what the first step makes of the encoder's output.")


class Decoder(BaseModel):
    """A causal decoder with a key/value cache, as it was recognised in the graph."""

    inputs: dict[str, Role] = Field(description="In the graph's order.")
    logits: str
    cache: list[CacheTensor] = Field(description="In the order of the inputs.")
    vocabulary: int = Field(description="How many tokens it can both read and predict.")
    padding: Padding = Field(
        description="Whether the graph hides padding, reads only how many tokens a sample has, "
        "or can't take padding."
    )
    stepwise: Stepwise = Field(description="When the graph needs its tokens one at a time.")

    def input_for(self, role: Role) -> str | None:
        return next((name for name, own in self.inputs.items() if own == role), None)

    @property
    def measure(self) -> tuple[int, int]:
        """A tensor of the cache, and its axis that says how many tokens the cache holds."""
        at, tensor = next((at, each) for at, each in enumerate(self.cache) if each.grows)
        assert tensor.length_axis is not None
        return at, tensor.length_axis
