"""`Prefer: wait=N` (RFC 7240): hold the response until the conversion has finished."""

import asyncio
import re
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Request, Response

from unonnx.app.access import no_such_conversion
from unonnx.app.service import TheService
from unonnx.app.watcher import Deleted
from unonnx.schemas import Conversion

MAX_WAIT_SECONDS = 3600
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,18})"?\s*(?:[,;]|$)', re.IGNORECASE)


@dataclass
class _Waiter:
    request: Request
    response: Response
    service: TheService
    # Only describes the header, which may be sent several times.
    prefer: Annotated[
        str | None,
        Header(
            description="`wait=N`: answer when the conversion finishes, or after N seconds.",
            # Swagger UI sends it, so that its answer has the verdict.
            openapi_examples={"wait": {"summary": "Wait for the verdict", "value": "wait=600"}},
        ),
    ] = None

    async def wait_for(self, conversion: Conversion) -> Conversion:
        # The RFC has a server ignore a preference that it can't read.
        preference = _WAIT.search(",".join(self.request.headers.getlist("prefer")))
        if preference is None:
            return conversion
        seconds = min(int(preference[1]), MAX_WAIT_SECONDS)
        self.response.headers["Preference-Applied"] = f"wait={seconds}"
        latest = conversion

        async def follow() -> None:
            nonlocal latest
            async with aclosing(self.service.watcher.follow(conversion)) as changes:
                async for changed in changes:
                    latest = changed

        following = asyncio.create_task(follow())
        tasks = [following, asyncio.create_task(self._until_disconnected())]
        try:
            await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if following.done():
                following.result()
        except Deleted:
            raise no_such_conversion(conversion.id) from None
        finally:
            for task in tasks:
                task.cancel()
        # Not read again: while the database is away, the client still needs its conversion's id.
        return latest

    async def _until_disconnected(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass


Waiter = Annotated[_Waiter, Depends()]
