"""Find the file that a model names, as the system that wrote it would have, and check it."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path

LFS_POINTER = b"version https://git-lfs"
# Windows writes a zip's names in one of these without saying which, and they are read as the first.
_CODE_PAGES = ("cp437", "cp850", "cp852", "cp866", "cp932", "cp936", "cp949", "cp950")


def location_fault(model: Path, location: str) -> str | None:
    """The end of a sentence about why a model may not read this file, or None."""
    folder = model.parent.resolve()
    try:
        file = (folder / location).resolve()
        is_inside = file.is_relative_to(folder) or _share_a_store(model, folder / location)
        if Path(location).is_absolute() or not is_inside:
            return "is outside the model's folder"
        if not file.is_file():
            return "is missing beside the model"
        with file.open("rb") as content:
            if content.read(len(LFS_POINTER)) == LFS_POINTER:
                return "is a Git LFS pointer; fetch it with `git lfs pull`"
    except OSError as error:
        return f"can't be opened: {error.strerror}"
    except RuntimeError:
        return "is a link that leads back to itself"
    except ValueError:
        return "has a malformed name"
    return None


def _share_a_store(model: Path, data: Path) -> bool:
    """Both are links into one `blobs` folder, as in the Hugging Face cache."""
    if not (model.is_symlink() and data.is_symlink()):
        return False
    stores = {(link.parent / link.readlink()).parent.resolve() for link in (model, data)}
    return len(stores) == 1 and stores.pop().name == "blobs"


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
