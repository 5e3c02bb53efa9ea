"""Burn's dependencies are built once, outside the sandbox. Jobs can use but not change them."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

from pydantic import BaseModel

from unonnx.processes import cargo, progress
from unonnx.processes.failures import HostFailed, blaming_the_host
from unonnx.processes.lifetime import die_with_parent, read_child_lines
from unonnx.report import HostFault

_BUILDER = [sys.executable, "-P", "-m", "unonnx.worker.burn_cache"]
_built: set[tuple[Path, str | None]] = set()


class _Answer(BaseModel):
    """The last has no `steps`."""

    steps: tuple[int, int] | None = None
    failure: str | None = None
    fault: HostFault | None = None


def unbuilt(features: Iterable[str | None]) -> list[str | None]:
    """Those of the GPU back ends that this process hasn't built. None stands for flex alone."""
    folder = cargo.target_dir()
    return [f for f in dict.fromkeys(features) if (folder, f) not in _built or not folder.is_dir()]


def build(feature: str | None, should_stop: Callable[[], bool], timeout: float) -> str | None:
    """Bring the shared build up to date, or say why not. It may download, but sees no upload."""
    request = (feature or "").encode()
    with closing(read_child_lines(_BUILDER, request, should_stop, timeout)) as lines:
        while (answer := _Answer.model_validate_json(next(lines))).steps:
            progress.tell(*answer.steps)
    if answer.fault is not None:
        raise HostFailed(answer.fault)
    if answer.failure is None:
        _built.add((cargo.target_dir(), feature))
    return answer.failure


def mirror(cache_dir: Path) -> None:
    """Fill a job's own cache so that Cargo finds every dependency fresh there.

    Cargo insists on writing to its target folder. So the job gets copies of the small records, and
    links to the compiled files, whose targets the sandbox keeps read-only.
    """
    shared = cargo.target_dir()
    private = cache_dir / shared.relative_to(cargo.cache_dir())
    for folder, _, names in os.walk(shared):
        relative = Path(folder).relative_to(shared)
        (private / relative).mkdir(parents=True, exist_ok=True)
        compiled = not {"deps", "build"}.isdisjoint(relative.parts)
        for name in names:
            source, destination = shared / relative / name, private / relative / name
            if compiled:
                destination.symlink_to(source)
            else:
                # A local `unonnx convert` may be cleaning its own crate away.
                with suppress(FileNotFoundError):
                    shutil.copy2(source, destination)


def _send(answer: _Answer) -> None:
    print(answer.model_dump_json(), flush=True)


def _main() -> None:
    feature = input() or None
    die_with_parent()
    answer = _Answer()
    try:
        with blaming_the_host(), progress.watched(lambda *steps: _send(_Answer(steps=steps))):
            cargo.rust_version()
            cargo.build_dependencies(feature)
    except cargo.ToolchainError as error:
        answer.failure = " ".join(str(error).split())
    except HostFailed as error:
        answer.fault = error.fault
    _send(answer)


if __name__ == "__main__":
    _main()
