"""A typed client for the REST API. It imports neither torch nor onnx, so it starts fast."""

import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

from unonnx.choices import (
    FILE_CHOICES,
    Choices,
    StrPath,
    UpdateChoices,
    files_of,
    options_of,
    readable_file,
    target_named,
)
from unonnx.options import GENERATION_OPTIONS, Options, Target
from unonnx.pipeline.publishing import published
from unonnx.pipeline.staging import staged
from unonnx.remote.connection import CONVERSIONS, Connection, parse, route_of
from unonnx.remote.download import fetch_bundle
from unonnx.remote.errors import ServerError
from unonnx.remote.stages import announce_stages
from unonnx.remote.upload import Upload, form_files, uploads_of
from unonnx.report import REPORT_FILE, Report, Verdict
from unonnx.schemas import Conversion, ConversionPage, Links, NewLink, Status, WebhookSecret
from unonnx.sources.opening import opened

# Called with "upload" or "download", the bytes that are done, and the total.
OnTransfer = Callable[[str, int, int], None]

# Under the 60 s after which common proxies close an idle connection.
_LONG_POLL_SECONDS = 30
_FOLLOW_UP_FILES = (*FILE_CHOICES, "weights")
_LARGE_UPLOAD_BYTES = 16 * 2**20


def _ignore(*news: object) -> None:
    pass


def _others_options(target: Target) -> set[str]:
    described = Options.model_json_schema(by_alias=False)["properties"]
    return {name for name, option in described.items() if option.get("x-target", target) != target}


class Client:
    """A connection to an unonnx server. `api_key` defaults to UNONNX_API_KEY.

    A request is repeated after a dropped connection, and while the server is busy or restarting.
    """

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._connection = Connection(url, api_key or os.environ.get("UNONNX_API_KEY"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.http.close()

    def convert(
        self,
        model: StrPath,
        out: StrPath,
        target: Target = "pytorch",
        *,
        force: bool = False,
        on_stage: Callable[[str], None] = _ignore,
        on_transfer: OnTransfer = _ignore,
        on_link: Callable[[str], None] | None = None,
        **choices: Unpack[Choices],
    ) -> Report:
        """Upload a model, wait, and write its bundle to the folder `out`, whatever the verdict.

        Raises ConversionError if the model is refused, UsageError for an unusable argument, and
        otherwise ServerError. An interruption such as Ctrl-C cancels the conversion.
        With `on_link`, it is shared as soon as it is queued, and that is called with the link.
        """
        with staged(Path(out), force=force) as folder:
            conversion = self.submit(model, target, on_transfer=on_transfer, **choices)
            if on_link:
                on_link(self.share(conversion.id))
            return self._fetch_result(conversion, folder, on_stage, on_transfer)

    def submit(
        self,
        model: StrPath,
        target: Target = "pytorch",
        *,
        webhook: str | None = None,
        idempotency_key: str | None = None,
        on_transfer: OnTransfer = _ignore,
        **choices: Unpack[Choices],
    ) -> Conversion:
        """Upload a model with its external data, and queue its conversion."""
        target = target_named(target)
        # Without defaults, so that an older server isn't sent options that it doesn't know.
        options = options_of(choices, Choices, target).model_dump_json(exclude_defaults=True)
        fields = {"target": target, "options": options}
        with opened(model, for_upload=True) as source:
            uploads = uploads_of(source, choices)
            files = form_files(uploads, partial(on_transfer, "upload"))
            if sum(upload.path.stat().st_size for upload in uploads) > _LARGE_UPLOAD_BYTES:
                # A wrong key or URL would otherwise show only once everything has been sent.
                self._connection.call(ConversionPage, "GET", CONVERSIONS, params={"limit": 1})
            return self._connection.call(
                Conversion,
                "POST",
                CONVERSIONS,
                data=fields | ({"webhook": webhook} if webhook else {}),
                files=files,
                # With it, a retry whose first try did arrive starts no second job.
                headers={"Idempotency-Key": idempotency_key or uuid.uuid4().hex},
            )

    def rerun(
        self,
        id: str,
        target: Target | None = None,
        *,
        webhook: str | None = None,
        idempotency_key: str | None = None,
        **choices: Unpack[Choices],
    ) -> Conversion:
        """Queue a new conversion of this one's model. What isn't given stays as it was."""
        earlier = self.get(id)
        target = target_named(target or earlier.target)
        # Options for one target only would stand in the way of the other.
        kept = earlier.options.model_dump(exclude_defaults=True, exclude=_others_options(target))
        options = options_of(kept | dict(choices), Choices, target)
        fields = {"target": target, "webhook": webhook or ""}
        return self._follow_up(f"{route_of(id)}/rerun", fields, options, choices, idempotency_key)

    def update(
        self,
        id: str,
        weights: StrPath,
        out: StrPath,
        *,
        force: bool = False,
        on_stage: Callable[[str], None] = _ignore,
        **choices: Unpack[UpdateChoices],
    ) -> Report:
        """Write `out`, the conversion's model with new weights, as `unonnx.update` does."""
        checkpoint, out = readable_file(weights), Path(out)
        earlier = self.get(id).options.model_dump(
            exclude_defaults=True, exclude={*GENERATION_OPTIONS, "run_validation"}
        )
        options = options_of(earlier | dict(choices), UpdateChoices)
        with published(out, [checkpoint], force=force) as file:
            route, fields = f"{route_of(id)}/update", {"name": out.name}
            job = self._follow_up(route, fields, options, {**choices, "weights": checkpoint})
            return self._fetch_result(job, file.parent, on_stage)

    def share(self, id: str) -> str:
        """A new address at which anyone can read the conversion, until `unshare`."""
        link = self._connection.call(NewLink, "POST", f"{route_of(id)}/links")
        # The URL may hold a proxy's password.
        server = self._connection.http.base_url.copy_with(userinfo=b"")
        return f"{str(server).rstrip('/')}/{link.page}"

    def unshare(self, id: str) -> None:
        """Revoke every link to the conversion."""
        for link in self._connection.call(Links, "GET", f"{route_of(id)}/links").items:
            self._connection.read("DELETE", f"{route_of(id)}/links/{link.id}")

    def get(self, id: str) -> Conversion:
        return self._connection.call(Conversion, "GET", route_of(id))

    def wait(self, id: str, timeout: float | None = None) -> Conversion:
        """The conversion once it has finished. After a TimeoutError it goes on running."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            seconds = math.ceil(min(max(deadline - time.monotonic(), 0), _LONG_POLL_SECONDS))
            prefer = {"Prefer": f"wait={seconds}"}
            conversion = self._connection.call(Conversion, "GET", route_of(id), headers=prefer)
            if conversion.finished:
                return conversion
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Conversion {id} is still {conversion.status}.")
            # A proxy may drop the Prefer header, and then the answer comes at once.
            time.sleep(0.2)

    def conversions(
        self, status: Status | None = None, *, verdict: Verdict | None = None, name: str = ""
    ) -> Iterator[Conversion]:
        """Every conversion, newest first. `name` is any part of the model's name."""
        filters = {"status": status, "verdict": verdict, "name": name}
        query = {filter: value for filter, value in filters.items() if value}
        while True:
            page = self._connection.call(ConversionPage, "GET", CONVERSIONS, params=query)
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next

    def report(self, id: str) -> Report:
        return self._connection.call(Report, "GET", f"{route_of(id)}/report")

    def download(
        self, id: str, out: StrPath, *, force: bool = False, on_transfer: OnTransfer = _ignore
    ) -> None:
        """Write the bundle to the folder `out`, once every file has its listed SHA-256."""
        with staged(Path(out), force=force) as folder:
            fetch_bundle(self._connection, self.get(id), folder, partial(on_transfer, "download"))

    def cancel(self, id: str) -> Conversion:
        return self._connection.call(Conversion, "POST", f"{route_of(id)}/cancel")

    def delete(self, id: str) -> None:
        self._connection.read("DELETE", route_of(id))

    def webhook_secret(self) -> str:
        """The secret that signs this key's webhooks."""
        return self._connection.call(WebhookSecret, "GET", "v1/webhook-secret").secret

    def _follow_up(
        self,
        route: str,
        fields: Mapping[str, str],
        options: Options,
        choices: Mapping[str, Any],
        idempotency_key: str | None = None,
    ) -> Conversion:
        """Queue a job that starts from an earlier one. Files among `choices` replace that one's."""
        given = {role: files_of(choices, role) for role in _FOLLOW_UP_FILES if role in choices}
        uploads = [Upload(role, path.name, path) for role in given for path in given[role]]
        parts = [*fields.items(), ("options", options.model_dump_json(exclude_defaults=True))]
        parts += [("drop", role) for role in given if not given[role]]
        return self._connection.call(
            Conversion,
            "POST",
            route,
            # As parts, since httpx sends a form that has no file in another encoding.
            files=[*((name, (None, text)) for name, text in parts), *form_files(uploads, _ignore)],
            headers={"Idempotency-Key": idempotency_key or uuid.uuid4().hex},
        )

    def _fetch_result(
        self,
        conversion: Conversion,
        folder: Path,
        on_stage: Callable[[str], None],
        on_transfer: OnTransfer = _ignore,
    ) -> Report:
        try:
            if not conversion.finished:
                announce_stages(self._connection, conversion.id, on_stage)
                conversion = self.wait(conversion.id)
        except (KeyboardInterrupt, SystemExit):
            on_stage("cancel")
            self._abandon(conversion.id)
            raise
        fetch_bundle(self._connection, conversion, folder, partial(on_transfer, "download"))
        return parse(Report, (folder / REPORT_FILE).read_bytes())

    def _abandon(self, id: str) -> None:
        """One short try, since whoever interrupted is waiting."""
        route = f"{route_of(id)}/cancel"
        with suppress(ServerError), self._connection.open("POST", route, timeout=5):
            pass
