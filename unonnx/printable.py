"""Make text that a model or a server chose safe to show."""


def printable(text: str) -> str:
    """Control and invisible characters become escapes such as `\\x1b`. Line feeds stay."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
