"""Expressions of the target language, as a tree that knows where it needs brackets."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from unonnx.codegen.ir.graph import Origin, Value
from unonnx.codegen.source.marks import marked

# How tightly expressions bind. Python and Rust agree on all that isn't bracketed to be safe.
ANY, OR, AND, CAST, COMPARE, SUM, PRODUCT, PREFIX, POWER, ATOM = range(10)
_INFIX = {
    **dict.fromkeys(["if", "else"], ANY),
    **dict.fromkeys(["or", "||"], OR),
    **dict.fromkeys(["and", "&&"], AND),
    "as": CAST,
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">=", "&", "|", "^", "<<", ">>"], COMPARE),
    **dict.fromkeys(["+", "-"], SUM),
    **dict.fromkeys(["*", "/", "//", "%", "@"], PRODUCT),
    "**": POWER,
}
_HOLE = re.compile(r"\{(\d*)\}")
_BRACKETED = re.compile(r"\([^()\[\]{}]*\)|\[[^()\[\]{}]*\]|\{[^()\[\]{}]*\}")


@dataclass(eq=False)
class Var:
    """A local variable. Its name is chosen last, once lifetimes are known."""

    # A name to fall back on, and one that says what it is for and so is always used.
    hint: str
    role: str = ""
    value: Value | None = None
    # Its type, where the target has to say it.
    annotation: str = ""
    is_mutable: bool = False
    # It keeps its line even if it is used once.
    stays: bool = False
    # The ONNX node whose operator sets it.
    origin: Origin | None = None
    # The expression that took its place.
    inlined: Code | None = None
    # For when its name is taken.
    other_hints: Sequence[str] = ()
    # In a loop that stands for several steps of the graph: what it is in each later step.
    later: list[Var] = field(default_factory=list)
    name: str = ""


@dataclass(eq=False)
class Borrow:
    """A use that only looks at an expression, and so doesn't move it in Rust."""

    code: Code


@dataclass(eq=False)
class Size:
    """A number that may differ between the instances of a class, and then is an argument."""

    value: int
    hint: str = "size"
    code: Code | None = None


class Flag(int):
    """The value of a `Size` that says yes or no."""

    text: str

    @classmethod
    def of(cls, is_set: bool, spellings: tuple[str, str]) -> Flag:
        flag = cls(is_set)
        flag.text = spellings[is_set]
        return flag

    def __str__(self) -> str:
        return self.text


@dataclass(eq=False)
class Unless:
    """Code that is left out when its sizes have their default values in every instance."""

    defaults: tuple[int, ...]
    code: Code

    @property
    def is_omitted(self) -> bool:
        sizes = [part for part in walk(self.code) if isinstance(part, Size)]
        return all(not s.code and s.value == d for s, d in zip(sizes, self.defaults, strict=True))


@dataclass(eq=False)
class Alike:
    """Sizes in a tuple, for which one will do if they turn out to be the same."""

    sizes: list[Size]

    @property
    def code(self) -> Code:
        return code("({})", joined(self.sizes))


@dataclass(eq=False)
class Code:
    """Each part comes with how tightly it must bind to stand there without brackets."""

    parts: list[tuple[Part, int]] = field(default_factory=list)
    # None: as tightly as its only part.
    level: int | None = None
    # Rust unpacks several results in square brackets when they come as an array.
    gives_array: bool = False
    # The label that it is marked with in the text, if the source map is to have it.
    mark: str = ""

    def become(self, other: Code) -> None:
        """Fill in an expression that others already refer to."""
        self.parts, self.level = other.parts, other.level


Part: TypeAlias = str | Var | Borrow | Size | Unless | Alike | Code
Argument: TypeAlias = Part | int


@cache
def _parse(template: str) -> tuple[list[str], list[int], list[int], int]:
    """The texts between the holes, each hole's argument and level, and the level of the whole."""
    pieces = _HOLE.split(template)
    texts = pieces[::2]
    numbers = [int(number) if number else at for at, number in enumerate(pieces[1::2])]
    levels = [_hole_level(texts[at], texts[at + 1]) for at in range(len(numbers))]
    return texts, numbers, levels, _text_level("x".join(texts))


def _hole_level(before: str, after: str) -> int:
    if after[:1] in ("[", "(", ".") and not after.startswith(".."):
        return ATOM
    level = ANY
    left, right = re.search(r" (\S+) $", before), re.match(r" (\S+) ", after)
    if left and left[1] in _INFIX:
        level = min(_INFIX[left[1]] + 1, PREFIX)
    elif before.endswith(("-", "~", "!", "&", "*", "not ")):
        level = POWER
    if right and right[1] in _INFIX:
        infix = _INFIX[right[1]]
        strict = {ANY: OR, CAST: PREFIX, COMPARE: SUM, POWER: ATOM}
        level = max(level, strict.get(infix, infix))
    return max(level, OR) if after.startswith("..") or before.endswith("..") else level


def _text_level(text: str) -> int:
    while (flat := _BRACKETED.sub("", text)) != text:
        text = flat
    levels = [_INFIX[word] for word in text.split(" ") if word in _INFIX and " " in text]
    if text.startswith("not "):
        levels.append(CAST)
    return min(levels, default=PREFIX if text.startswith(("-", "~", "!", "&")) else ATOM)


def _part(argument: Argument) -> Part:
    if isinstance(argument, str | int):
        text = str(argument)
        return Code([(text, ANY)], _text_level(text))
    return argument


def code(template: str, *arguments: Argument) -> Code:
    """Fill the `{}` or `{0}` holes of a template. Brackets are added where they are needed.

    A string is source text, so it must never come from a model. Other braces need no escaping.
    """
    if template == "{}":
        return Code([(_part(arguments[0]), ANY)])
    texts, numbers, levels, level = _parse(template)
    parts: list[tuple[Part, int]] = [(texts[0], ANY)]
    for number, needed, text in zip(numbers, levels, texts[1:], strict=True):
        parts += [(_part(arguments[number]), needed), (text, ANY)]
    return Code(parts, level)


def joined(items: Iterable[Argument], separator: str = ", ") -> Code:
    parts: list[tuple[Part, int]] = []
    for item in items:
        parts += [(separator, ANY)] * bool(parts) + [(_part(item), ANY)]
    return Code(parts, ATOM)


def bracketed(items: Iterable[Argument]) -> Code:
    return code("[{}]", joined(items))


def infix(operator: str, operands: Sequence[Argument]) -> Code:
    result = code("{}", operands[0])
    for operand in operands[1:]:
        result = code(f"{{}} {operator} {{}}", result, operand)
    return result


def as_array(expression: Code) -> Code:
    expression.gives_array = True
    return expression


def borrow(expression: Argument) -> Code:
    return code("{}", Borrow(code("{}", expression)))


def walk(part: Part) -> Iterator[str | Var | Borrow | Size]:
    """The leaves in the order in which they run. A borrowed variable comes as its `Borrow`."""
    pending = [part]  # Nested generators would pass each leaf through every level.
    while pending:
        part = pending.pop()
        if type(part) is str:
            yield part
        elif isinstance(part, Code):
            pending += [inner for inner, _ in reversed(part.parts)]
        elif isinstance(part, Var) and part.inlined:
            pending.append(part.inlined)
        elif isinstance(part, Unless | Alike) or (
            isinstance(part, Borrow) and not plain_var(part.code)
        ):
            pending.append(part.code)
        else:
            yield part


def nested_codes(part: Part) -> Iterator[Code]:
    """Every expression in here, inlined ones included."""
    if isinstance(part, Code):
        yield part
        for inner, _ in part.parts:
            yield from nested_codes(inner)
    elif isinstance(part, Borrow | Unless):
        yield from nested_codes(part.code)
    elif isinstance(part, Var) and part.inlined:
        yield from nested_codes(part.inlined)


def plain_var(part: Part) -> Var | None:
    """The variable that an expression is, if it is no more than that."""
    while True:
        if isinstance(part, Var):
            if not part.inlined:
                return part
            part = part.inlined
        elif isinstance(part, Code) and len(part.parts) == 1:
            part = part.parts[0][0]
        else:
            return None


def variables(part: Part) -> Iterator[Var]:
    for leaf in walk(part):
        var = plain_var(leaf.code) if isinstance(leaf, Borrow) else leaf
        if isinstance(var, Var):
            yield var


def render(part: Part, use: Callable[[Var, bool], str], blank: str = "") -> str:
    """`use` gives the text of each use of a variable, in order, and is told if it only borrows.

    A `blank` is written in place of every size.
    """

    def visit(part: Part) -> tuple[str, int]:
        match part:
            case str():
                return part, ATOM
            case Var():
                return visit(part.inlined) if part.inlined else (use(part, False), ATOM)
            case Borrow():
                var = plain_var(part.code)
                return (use(var, True), ATOM) if var else visit(part.code)
            case Size():
                return (blank, ATOM) if blank else visit(part.code or _part(part.value))
            case Unless():
                return ("", ATOM) if not blank and part.is_omitted else visit(part.code)
            case Alike():
                is_one = not blank and len(set(map(visit, part.sizes))) == 1
                return visit(part.sizes[0] if is_one else part.code)
        texts, level = [], ATOM
        for inner, needed in part.parts:
            text, level = visit(inner)
            texts.append(f"({text})" if level < needed else text)
        return marked(part.mark, "".join(texts)), level if part.level is None else part.level

    return visit(part)[0]


def text_of(part: Part) -> str:
    """For code whose variables have their names, and need no cloning."""
    return render(part, lambda var, _: var.name)
