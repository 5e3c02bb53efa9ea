"""The types of settings that people write with units, a tilde or capitals."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, TypeAdapter, ValidationError

_timedelta = TypeAdapter(timedelta)
_SIZE = re.compile(r"\s*[0-9]*\.?[0-9]+\s*[A-Za-z]*\s*")
_SPANS = re.compile(r"([0-9.]+D)?((?:[0-9.]+[HMS])*)")


def _in_units_of(unit: timedelta) -> BeforeValidator:
    def convert(given: object) -> object:
        if not isinstance(given, str) or not re.search("[:dhms]", given, re.IGNORECASE):
            return given
        text = given.upper().replace(" ", "")
        # Pydantic reads ISO 8601, which is `1d12h` with two more letters.
        if spans := _SPANS.fullmatch(text):
            text = f"P{spans[1] or ''}T{spans[2]}".removesuffix("T")
        try:
            return _timedelta.validate_python(text) / unit
        except ValidationError:
            raise ValueError("give a number, or a time such as 90s, 15m, 1h30m or 7d") from None

    return BeforeValidator(convert)


def _all_of_a_size(given: object) -> object:
    # Pydantic stops reading where a size ends, and so takes `1,5GB` for one byte.
    if isinstance(given, str) and not _SIZE.fullmatch(given := given.replace("_", "")):
        raise ValueError("give a number of bytes, or a size such as 500MB or 1.5GiB")
    return given


def _from_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"there is no home folder for {path.parts[0]}") from None


def _lower_scheme(url: str) -> str:
    scheme, separator, rest = url.strip().partition("://")
    return f"{scheme.lower()}{separator}{rest}"


AnyCase = BeforeValidator(lambda given: given.strip().lower() if isinstance(given, str) else given)
Seconds = Annotated[float, _in_units_of(timedelta(seconds=1))]
Days = Annotated[float, _in_units_of(timedelta(days=1))]
Bytes = Annotated[ByteSize, Field(gt=0, lt=2**63), BeforeValidator(_all_of_a_size)]
Folder = Annotated[Path, AfterValidator(_from_home)]
Url = Annotated[str, AfterValidator(_lower_scheme)]
