"""Serve the browser UI and Swagger UI. Both are static files that call the public API."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

STATIC = Path(__file__).parent / "static"

_POLICY = {
    "default-src": "'none'",
    "script-src": "'self'",
    "style-src": "'self'",
    "img-src": "'self'",
    "connect-src": "'self'",
    "base-uri": "'none'",
    "form-action": "'none'",
    "frame-ancestors": "'none'",
}
# With no Trusted Types policy, the browser refuses to parse any string as markup.
_UI_POLICY = _POLICY | {"require-trusted-types-for": "'script'", "trusted-types": "'none'"}
# Swagger UI renders Markdown, and its style sheet holds images.
_DOCS_POLICY = _POLICY | {"img-src": "'self' data:"}


def _headers(policy: Mapping[str, str]) -> dict[str, str]:
    return {
        "Content-Security-Policy": "; ".join(f"{name} {value}" for name, value in policy.items()),
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        # File names carry no version, so a browser must never mix those of two releases.
        "Cache-Control": "no-cache",
    }


class _Assets(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_headers(_UI_POLICY))
        return response


def add_ui(app: FastAPI) -> None:
    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def show_ui() -> FileResponse:
        return FileResponse(STATIC / "index.html", headers=_headers(_UI_POLICY))

    @app.api_route("/docs", methods=["GET", "HEAD"], include_in_schema=False)
    async def show_docs() -> FileResponse:
        return FileResponse(STATIC / "docs.html", headers=_headers(_DOCS_POLICY))

    swagger = resources.files("fastapi_offline") / "static"
    app.mount("/ui/swagger", _Assets(directory=str(swagger)))
    app.mount("/ui", _Assets(directory=STATIC))
