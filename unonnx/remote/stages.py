"""Follow a conversion's stages through its server-sent events."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from unonnx.processes import progress
from unonnx.remote.connection import Connection, parse, route_of
from unonnx.remote.errors import ServerError
from unonnx.schemas import Conversion


def announce_stages(connection: Connection, id: str, on_stage: Callable[[str], None]) -> None:
    """Returns when the conversion ends or the stream breaks, since only a display depends on it."""
    announced = None
    with suppress(ServerError), connection.open("GET", f"{route_of(id)}/events") as response:
        for data in _events(response.iter_bytes()):
            conversion = parse(Conversion, data)
            stage = "queued" if conversion.status == "queued" else conversion.stage
            if stage and stage != announced:
                on_stage(announced := stage)
            if conversion.steps_total:
                progress.tell(conversion.steps_done or 0, conversion.steps_total)


def _events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # httpx's iter_lines would also break a line at a U+2028 inside a name.
    pending = b""
    for chunk in chunks:
        *lines, pending = (pending + chunk).split(b"\n")
        yield from (line.removeprefix(b"data:") for line in lines if line.startswith(b"data:"))
