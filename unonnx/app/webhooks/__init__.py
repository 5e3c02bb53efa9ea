"""Completion webhooks, as https://www.standardwebhooks.com specifies them."""

from unonnx.app.webhooks.routes import router

__all__ = ["router"]
