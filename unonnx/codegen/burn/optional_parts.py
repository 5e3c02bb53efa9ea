"""A part that only some instances have is an `Option`, which `forward` unwraps."""

from unonnx.codegen.emit.program import Member
from unonnx.codegen.source.code import ANY, Code, Size, code, joined, nested_codes
from unonnx.codegen.source.statements import Statement


def presence(_flag: Size, members: list[Member], body: list[Statement]) -> Code:
    """The pattern that binds the members, which `body` then reads in the place of the fields."""
    names = {member.access: member.path for member in members}
    for outer in [inner for each in body for line in each.codes for inner in nested_codes(line)]:
        for at, (part, _) in enumerate(outer.parts):
            field = part.parts[1][0] if isinstance(part, Code) and len(part.parts) == 3 else None
            if isinstance(field, Code) and field in names:
                outer.parts[at] = code("{}", names[field]), ANY
                # The name is a reference already.
                if at and isinstance(before := outer.parts[at - 1][0], str):
                    outer.parts[at - 1] = before.removesuffix("&"), ANY
    patterns = joined(f"Some({name})" for name in names.values())
    fields = joined(f"&self.{name}" for name in names.values())
    return code("let {} = {}" if len(names) == 1 else "let ({}) = ({})", patterns, fields)
