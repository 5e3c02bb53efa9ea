"""Find the file that a model names, as the system that wrote the model would have."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path

# Windows writes a zip's names in one of these without saying which, and they are read as the first.
_CODE_PAGES = ("cp437", "cp850", "cp852", "cp866", "cp932", "cp936", "cp949", "cp950")


def find_location(folder: Path, location: str | bytes) -> str:
    """The location as this file system spells it, or as it is if no one file answers to it.

    Windows and macOS ignore the case of letters, macOS also how accents are composed, and Windows
    separates folders with backslashes.
    """
    written = location.encode() if isinstance(location, str) else location
    try:
        text = written.decode()
    except UnicodeDecodeError:
        text = written.decode("latin-1")
    if os.path.lexists(os.path.join(folder, text)):
        return text
    spellings = [text, written.decode(_CODE_PAGES[0])]
    for code_page in _CODE_PAGES:
        with suppress(UnicodeEncodeError):
            spellings.append(text.encode(code_page).decode(_CODE_PAGES[0]))
    return next(filter(None, (_search(folder, name) for name in dict.fromkeys(spellings))), text)


def _search(folder: Path, location: str) -> str | None:
    parts = location.replace("\\", "/").split("/")
    found: list[str] = []
    for part in [parts[0] or "/", *filter(None, parts[1:])]:
        if part == ".":
            continue
        try:
            names = os.listdir(folder.joinpath(*found))
        except OSError:
            return None
        matches = [part] if part in names else [n for n in names if _folded(n) == _folded(part)]
        if len(matches) != 1:
            return None
        found += matches
    return "/".join(found)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
