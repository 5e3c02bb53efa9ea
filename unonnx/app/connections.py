"""Close connections that neither ask for anything nor wait for an answer."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol


def protocol_with_timeout(seconds: float) -> type[asyncio.Protocol]:
    """uvicorn's own timeout starts only after an answer, and any byte turns it off."""

    class Protocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._heard_at = self.loop.time()
            self._timer = self.loop.call_later(seconds, self._close_if_idle)

        def data_received(self, data: bytes) -> None:
            self._heard_at = self.loop.time()
            super().data_received(data)

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            super().connection_lost(exc)

        def _close_if_idle(self) -> None:
            left = self._heard_at + seconds - self.loop.time()
            if left > 0 or (self.cycle is not None and not self.cycle.response_complete):
                self._timer = self.loop.call_later(
                    left if left > 0 else seconds, self._close_if_idle
                )
            else:
                self.transport.close()

    return Protocol
