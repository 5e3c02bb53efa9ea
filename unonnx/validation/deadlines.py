"""How long the reference and the bundle may take."""

from dataclasses import dataclass

_DEFAULT_SECONDS = 45.0
# Rust that was built without optimisation is hundreds of times slower than onnxruntime.
_MOST_SLOWDOWN = 1000
_LONGEST_DEFAULT_SECONDS = 1800.0
_LOADING_FACTOR = 10


@dataclass(frozen=True)
class Deadlines:
    chosen: float | None = None
    """The user's seconds for one run on either side."""

    @property
    def reference(self) -> float:
        return self.chosen or _DEFAULT_SECONDS

    @property
    def loading(self) -> float:
        return _LOADING_FACTOR * max(self.reference, _DEFAULT_SECONDS)

    def bundle(self, reference_seconds: float) -> float:
        scaled = min(round(_MOST_SLOWDOWN * reference_seconds), _LONGEST_DEFAULT_SECONDS)
        return self.chosen or max(_DEFAULT_SECONDS, scaled)
