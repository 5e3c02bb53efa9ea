"""Where each ONNX node's code lies in a bundle's source. Bundles store this, so it is a format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, model_validator

from unonnx.codegen.source.tokens import Language

SOURCE_MAP_FILE = "source_map.json"


@dataclass(frozen=True, slots=True)
class Probe:
    """What a piece of code does in one instance of its class."""

    node: str
    operator: str
    # The ONNX values, one for each result. Empty for a result that the graph has no name for.
    values: tuple[str, ...] = ()
    # Such as "encoder.layer.3".
    module: str = ""
    # The fusions that had a hand in it.
    fusions: tuple[str, ...] = ()
    # Whether it is inside a branch or an ONNX loop, and so may run never or many times.
    is_conditional: bool = False


@dataclass(frozen=True, slots=True)
class Region:
    """The characters from `start` up to `stop`, which begin on `line`."""

    start: int
    stop: int
    line: int
    # One for each instance of the class, in the order in which they run.
    probes: list[Probe]


class SourceMap(BaseModel, frozen=True):
    schema_version: Literal[1]
    file: str
    language: Language
    # The line of each class and function by its name, and of each field as "Class.field".
    definitions: dict[str, int]
    # What computes values of the ONNX graph. Of nested ones, the inner comes first.
    expressions: list[Region]
    # What raises an error for inputs that a node can't take.
    checks: list[Region]
    # The file as it was generated, which an edited one is compared with.
    text: str

    @model_validator(mode="after")
    def _has_sound_regions(self) -> Self:
        for region in (*self.expressions, *self.checks):
            if not (region.probes and 0 <= region.start < region.stop <= len(self.text)):
                raise ValueError("a region has no node, or lies outside the text")
        return self

    @classmethod
    def read(cls, bundle: Path) -> Self:
        """Raises OSError, or ValueError for a file that is no source map."""
        return cls.model_validate_json((bundle / SOURCE_MAP_FILE).read_bytes())

    def write(self, bundle: Path) -> None:
        text = self.model_dump_json(exclude_defaults=True)
        (bundle / SOURCE_MAP_FILE).write_text(f"{text}\n", "utf-8", newline="\n")
