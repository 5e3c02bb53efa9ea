"""Small functions in the target language, copied into the source that calls them."""

import re
from functools import cache
from importlib import resources

# A call of a function, or any mention of a class or a constant.
_USE = re.compile(r"(?<![\w.:])([A-Z]\w*|\w+(?=::<|\())")


@cache
def support_functions(package: str) -> dict[str, str]:
    """Each file of a back end's `support` folder holds what it is named after."""
    folder = resources.files(package) / "support"
    files = folder.iterdir() if folder.is_dir() else ()
    return {
        file.name.partition(".")[0]: file.read_text("utf-8") for file in files if file.is_file()
    }


def called_functions(source: str, package: str) -> list[str]:
    """The support functions that `source` calls, directly or through each other."""
    functions = support_functions(package)
    needed: dict[str, str] = {}
    pending = [source]
    while pending:
        for name in _USE.findall(pending.pop()):
            if name in functions and name not in needed:
                needed[name] = functions[name]
                pending.append(functions[name])
    return [needed[name] for name in sorted(needed)]
