"""A script in a process of its own, which may crash or hang without taking its caller along."""

import os
import pickle
import selectors
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from unonnx.processes.failures import HostFailed, describe_exit, fault_of_exit
from unonnx.processes.fork import Fork, keep_only_streams
from unonnx.processes.lifetime import tail_of


class Overdue(Exception):
    """The helper didn't answer in time, and was killed."""


class Died(Exception):
    """The helper ended through a fault of its own, or of what it ran."""


class Helper:
    """The script answers each pickle on its stdin with one on its stdout.

    A request starts it, unless it is running.
    """

    def __init__(self, script: Path, variables: Mapping[str, str]) -> None:
        self._script, self._variables = script, variables
        self._resources = ExitStack()
        self._child: Fork | subprocess.Popen[bytes] | None = None
        self.starts = 0

    @property
    def has_started(self) -> bool:
        """Until a request finds it dead, so that no death goes unexplained."""
        return self._child is not None

    def start(self, preloaded: Callable[[], object] | None = None) -> None:
        """Given the script's `main`, fork. That is safe only before any thread is started."""
        if self.has_started:
            return
        self.starts += 1
        keep = self._resources.enter_context
        self._log = keep(tempfile.TemporaryFile())  # noqa: SIM115
        folder = keep(tempfile.TemporaryDirectory())
        (stdin, requests), (answers, stdout) = os.pipe(), os.pipe()
        self._requests = keep(os.fdopen(requests, "wb"))
        self._answers = keep(os.fdopen(answers, "rb"))
        try:
            if preloaded:
                streams = (stdin, stdout, self._log.fileno())
                self._child = Fork(partial(_run_forked, preloaded, folder, *streams))
            else:
                self._child = subprocess.Popen(
                    [sys.executable, "-P", self._script],
                    cwd=folder,
                    env={**self._variables, **os.environ},
                    stdin=stdin,
                    stdout=stdout,
                    stderr=self._log,
                )
        finally:
            os.close(stdin)
            os.close(stdout)

    def stop(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()
            self._child = None
        with suppress(BrokenPipeError):
            self._resources.close()

    def ask(self, seconds: float | None, **request: object) -> dict[str, Any]:
        """Raises Overdue, Died or HostFailed."""
        self.start()
        assert self._child is not None
        with suppress(BrokenPipeError):  # It is dead, which is reported below.
            pickle.dump(request, self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(self._answers, selectors.EVENT_READ)
                if not selector.select(seconds):
                    raise Overdue
            return dict(pickle.load(self._answers))
        except (EOFError, pickle.UnpicklingError):
            status, last_words = self._child.wait(), tail_of(self._log)
            fault = fault_of_exit(status, last_words)
            self.stop()
            if fault:
                raise HostFailed(fault) from None
            raise Died(f"The process {describe_exit(status)}.\n{last_words}".strip()) from None
        except BaseException:
            self.stop()  # Its answer would be taken for that of the next request.
            raise


def _run_forked(main: Callable[[], object], folder: str, *streams: int) -> None:
    keep_only_streams(*streams)
    os.chdir(folder)
    main()
