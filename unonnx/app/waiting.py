"""`Prefer: wait=N` (RFC 7240): hold the response until the conversion has finished."""

import re
import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from unonnx.app.access import Owner, find_job
from unonnx.app.service import TheService
from unonnx.schemas import Conversion

MAX_WAIT_SECONDS = 3600
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,18})"?\s*(?:[,;]|$)', re.IGNORECASE)


@dataclass
class _Waiter:
    request: Request
    response: Response
    service: TheService
    owner: Owner
    prefer: Annotated[
        list[str] | None,
        Header(description="`wait=N`: answer when the conversion finishes, or after N seconds."),
    ] = None

    async def wait_for(self, conversion: Conversion) -> Conversion:
        # The RFC has a server ignore a preference that it can't read.
        preference = _WAIT.search(",".join(self.prefer or ()))
        if preference is None:
            return conversion
        seconds = min(int(preference[1]), MAX_WAIT_SECONDS)
        self.response.headers["Preference-Applied"] = f"wait={seconds}"
        deadline = time.monotonic() + seconds
        async for _ in self.service.follow(conversion):
            if time.monotonic() >= deadline or await self.request.is_disconnected():
                break
        job = await run_in_threadpool(find_job, conversion.id, self.service, self.owner)
        return job.conversion


Waiter = Annotated[_Waiter, Depends()]
