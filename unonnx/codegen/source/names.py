"""Identifiers. A model's text reaches source code only through here."""

import re
import unicodedata
from collections.abc import Collection, Container, Iterator
from itertools import chain, count

from unonnx.codegen.ir.dtypes import FLOATS
from unonnx.codegen.source.code import Var
from unonnx.codegen.source.statements import Statement
from unonnx.codegen.source.wording import other_names

# Of a variable's name. A field's is part of a key, and is never cut.
_LONGEST = 40


def identifier(text: str, fallback: str) -> str:
    """ASCII letters, digits and single underscores, starting with a letter."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[A-Za-z0-9]+", plain))
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def snake_case(text: str, fallback: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", text)
    return identifier(spaced, fallback).lower()


def pascal_case(text: str, fallback: str) -> str:
    words = identifier(text, fallback).split("_")
    return "".join(word[0].upper() + word[1:] for word in words)


def shortened(name: str) -> str:
    """As many of the last words of a name in snake case as make a name of a readable length."""
    words = name.split("_")
    while len(words) > 1 and (len("_".join(words)) > _LONGEST or not words[0][:1].isalpha()):
        words.pop(0)
    return "_".join(words) if words[0][:1].isalpha() else name


def without_number(name: str) -> str:
    """`past_key_3` as all layers call it."""
    return re.sub(r"[._]\d+(?=[._]|$)", "", name)


def spellings(name: str, reserved: Container[str]) -> Iterator[str]:
    yield from [spelling for spelling in (name, f"{name}_") if spelling not in reserved][:1]
    yield from (f"{name}_{number}" for number in count(2))


def unique(name: str, reserved: Container[str], taken: Container[str]) -> str:
    return next(spelling for spelling in spellings(name, reserved) if spelling not in taken)


class Namer:
    """Names variables. A name passes on once its holder is dead, so the main value stays `x`."""

    def __init__(self, reserved: Collection[str], shadows: bool) -> None:
        # Where a declaration shadows, a loop's variable must keep its name to be assigned to.
        self.reserved, self.shadows = reserved, shadows

    def name_function(self, parameters: list[Var], body: list[Statement]) -> None:
        self._name_all(parameters, set())
        self._name_body(body, set())

    def _name_body(self, body: list[Statement], held: set[str]) -> None:
        for statement in body:
            live = statement.live_after_codes if statement.kind == "for" else statement.live_after
            fresh = statement.targets if statement.kind != "assign" else []
            # A second size of one name is called after the tensor that has it.
            owners = statement.reads()[:1] if statement.kind == "sizes" else []
            taken = held | {var.name for var in live if var not in fresh}
            self._name_all(fresh, taken, *(owner.name for owner in owners))
            for inner in statement.bodies:
                assigned = {v.name for s in inner if s.kind == "assign" for v in s.targets}
                self._name_body(inner, held | assigned if self.shadows else held)

    def _name_all(self, variables: list[Var], taken: set[str], owner: str = "") -> None:
        # A role is worth more than a hint, so those choose first.
        for var in sorted(variables, key=lambda var: not var.role):
            var.name = self._choose(var, taken, owner)
            taken.add(var.name)

    def _choose(self, var: Var, taken: set[str], owner: str) -> str:
        value = var.value
        if (
            not var.role
            and value
            and value.dtype in FLOATS
            and not value.is_list
            and "x" not in taken
        ):
            return "x"
        usual = shortened(snake_case(var.role or var.hint, "x"))
        if usual in taken:
            others = [*var.other_hints, *([f"{owner}_{usual}"] if owner else [])]
            names = (snake_case(name, "x") for name in chain(others, other_names(value, usual)))
            free = (n for n in names if n not in taken and n not in self.reserved)
            usual = next((name for name in free if len(name) <= _LONGEST), usual)
        return unique(usual, self.reserved, taken)
