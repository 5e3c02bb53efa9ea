"""A typed client for the REST API. It imports neither torch nor onnx, so it starts fast."""

import hashlib
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from unonnx.errors import ConversionError, UsageError
from unonnx.options import Device, Options, Target
from unonnx.pipeline.staging import staged
from unonnx.report import Report
from unonnx.store.schemas import (
    BundleFile,
    Conversion,
    ConversionPage,
    Problem,
    ProblemKind,
    Status,
)

__all__ = ["BundleFile", "Client", "Conversion", "Problem", "ServerError"]

StrPath = str | os.PathLike[str]
_Document = TypeVar("_Document", bound=BaseModel)

_ROUTE = "v1/conversions"
# Under the 60 s after which common proxies close an idle connection.
_LONG_POLL_SECONDS = 30


class ServerError(Exception):
    """The server was unreachable or didn't do what was asked. `problem` is its answer, if any."""

    def __init__(self, message: str, problem: Problem | None = None) -> None:
        super().__init__(message)
        self.problem = problem


class Client:
    """A connection to an unonnx server. `api_key` defaults to UNONNX_API_KEY."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise UsageError(f"{url!r} is not a URL: {error}") from None
        if base.scheme not in ("http", "https") or not base.host:
            raise UsageError(f"{url!r} is not a server's URL, such as http://127.0.0.1:8000.")
        api_key = api_key or os.environ.get("UNONNX_API_KEY")
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(4 * _LONG_POLL_SECONDS, connect=10),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def convert(
        self,
        model: StrPath,
        out: StrPath,
        target: Target = "pytorch",
        *,
        data: StrPath | Iterable[StrPath] = (),
        inputs: StrPath | Iterable[StrPath] = (),
        dims: Mapping[str, int] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        device: Device = "auto",
        layers: bool = False,
        validate: bool = True,
        simplify: bool = True,
        force: bool = False,
    ) -> Report:
        """Upload a model, wait, and write its bundle to the folder `out`, whatever the verdict.

        Raises ConversionError if the model is refused, and UsageError for an unusable argument.
        """
        with staged(Path(out), force=force) as folder:
            submitted = self.submit(
                model,
                target,
                data=data,
                inputs=inputs,
                dims=dims,
                rtol=rtol,
                atol=atol,
                device=device,
                layers=layers,
                validate=validate,
                simplify=simplify,
            )
            self._fetch_bundle(self.wait(submitted.id), folder)
            return Report.read(folder)

    def submit(
        self,
        model: StrPath,
        target: Target = "pytorch",
        *,
        data: StrPath | Iterable[StrPath] = (),
        inputs: StrPath | Iterable[StrPath] = (),
        dims: Mapping[str, int] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        device: Device = "auto",
        layers: bool = False,
        validate: bool = True,
        simplify: bool = True,
        idempotency_key: str | None = None,
    ) -> Conversion:
        """Queue a conversion. `data` lists the model's external data files, which lie beside it."""
        model = Path(model)
        try:
            options = Options.model_validate(
                {
                    "validate": validate,
                    "simplify": simplify,
                    "dims": dims or {},
                    "rtol": rtol,
                    "atol": atol,
                    "device": device,
                    "layers": layers,
                }
            )
        except ValidationError as error:
            raise UsageError(str(error)) from None
        parts = [
            ("model", model.name, model),
            *(("data", _location(path, model), path) for path in _paths(data)),
            *(("inputs", path.name, path) for path in _paths(inputs)),
        ]
        with ExitStack() as stack:
            try:
                files = [
                    (field, (name, stack.enter_context(path.open("rb"))))
                    for field, name, path in parts
                ]
            except OSError as error:
                raise UsageError(f"Can't read {error.filename}: {error.strerror}.") from None
            return self._call(
                Conversion,
                "POST",
                _ROUTE,
                data={"target": target, "options": options.model_dump_json(exclude_defaults=True)},
                files=files,
                headers={"Idempotency-Key": idempotency_key} if idempotency_key else {},
            )

    def get(self, id: str) -> Conversion:
        return self._call(Conversion, "GET", _route(id))

    def wait(self, id: str, timeout: float | None = None) -> Conversion:
        """The conversion once it has finished. After a TimeoutError it goes on running."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            seconds = math.ceil(min(max(deadline - time.monotonic(), 0), _LONG_POLL_SECONDS))
            prefer = {"Prefer": f"wait={seconds}"}
            conversion = self._call(Conversion, "GET", _route(id), headers=prefer)
            if conversion.finished:
                return conversion
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Conversion {id} is still {conversion.status}.")
            # A proxy may drop the Prefer header, and then the answer comes at once.
            time.sleep(0.2)

    def conversions(self, status: Status | None = None) -> Iterator[Conversion]:
        """Every conversion, newest first."""
        query: dict[str, str] = {"status": status} if status else {}
        while True:
            page = self._call(ConversionPage, "GET", _ROUTE, params=query)
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next

    def report(self, id: str) -> Report:
        return self._call(Report, "GET", f"{_route(id)}/report")

    def download(self, id: str, out: StrPath, *, force: bool = False) -> None:
        """Write the bundle to the folder `out`, once every file has its listed SHA-256."""
        with staged(Path(out), force=force) as folder:
            self._fetch_bundle(self.get(id), folder)

    def cancel(self, id: str) -> Conversion:
        return self._call(Conversion, "POST", f"{_route(id)}/cancel")

    def delete(self, id: str) -> None:
        with self._request("DELETE", _route(id)):
            pass

    def _fetch_bundle(self, conversion: Conversion, folder: Path) -> None:
        if conversion.status != "succeeded":
            raise _why_no_bundle(conversion)
        for file in conversion.files:
            # Windows paths take either slash and a drive, so this covers every system.
            path = PureWindowsPath(file.path)
            if path.anchor or ".." in path.parts:
                raise ServerError(f"The server lists a file outside the bundle: {file.path!r}.")
            destination = folder.joinpath(*path.parts)
            destination.parent.mkdir(parents=True, exist_ok=True)
            digest = hashlib.sha256()
            route = f"{_route(conversion.id)}/files/{quote(file.path)}"
            with self._request("GET", route) as response, destination.open("wb") as output:
                for chunk in response.iter_bytes():
                    digest.update(chunk)
                    output.write(chunk)
            if digest.hexdigest() != file.sha256:
                raise ServerError(f"{file.path} arrived damaged: its SHA-256 is not as listed.")

    def _call(self, document: type[_Document], method: str, route: str, **how: Any) -> _Document:
        with self._request(method, route, **how) as response:
            try:
                return document.model_validate_json(response.read())
            except ValidationError as error:
                raise ServerError(f"The answer is not an unonnx {document.__name__}.") from error

    @contextmanager
    def _request(self, method: str, route: str, **how: Any) -> Iterator[httpx.Response]:
        try:
            while True:
                with self._http.stream(method, route, **how) as response:
                    if response.is_success:
                        yield response
                        return
                    refusal = _refusal(response)
                pause = response.headers.get("Retry-After", "")
                limited = refusal.problem and refusal.problem.type == ProblemKind.RATE_LIMITED.uri
                if not (limited and pause.isdecimal()):
                    raise refusal
                # A key's allowance comes back by itself, and a job may be waiting to be fetched.
                time.sleep(int(pause))
        except httpx.RequestError as error:
            server = self._http.base_url.netloc.decode()
            raise ServerError(f"The connection to {server} failed: {error}") from error


def _route(id: str) -> str:
    # Dots too, or `..` would be resolved as a path.
    return f"{_ROUTE}/{quote(id, safe='').replace('.', '%2E')}"


def _paths(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def _location(data: Path, model: Path) -> str:
    """The name by which a model refers to one of its external data files."""
    folder = Path(os.path.abspath(model.parent))
    try:
        return Path(os.path.abspath(data)).relative_to(folder).as_posix()
    except ValueError:
        raise UsageError(f"External data must lie in or below {folder}, unlike {data}.") from None


def _refusal(response: httpx.Response) -> ServerError:
    try:
        problem = Problem.model_validate_json(response.read())
    except ValidationError:
        return ServerError(f"The server answered {response.status_code} {response.reason_phrase}.")
    return ServerError(f"{problem.title}. {problem.detail}", problem)


def _why_no_bundle(conversion: Conversion) -> Exception:
    problem = conversion.error
    if problem is None:
        return ServerError(f"Conversion {conversion.id} has no bundle: it is {conversion.status}.")
    if problem.type == ProblemKind.MODEL_REFUSED.uri:
        return ConversionError(problem.blockers)
    if problem.type == ProblemKind.INVALID_INPUTS.uri:
        return UsageError(problem.detail)
    return ServerError(f"{problem.title}. {problem.detail}", problem)
