"""The service's log: one line a record, as JSON or as text, whatever a model or a user wrote."""

import json
import logging
import sys
from datetime import UTC, datetime

from unonnx.config.settings import Settings


def about(log: logging.Logger, conversion_id: str) -> logging.LoggerAdapter[logging.Logger]:
    """A logger whose records name a conversion."""
    return logging.LoggerAdapter(log, {"conversion_id": conversion_id})


def start_logging(settings: Settings) -> None:
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    # These repeat, message by message, what the job's own records say.
    for name in ("alembic", "celery.worker.strategy", "celery.app.trace"):
        logging.getLogger(name).setLevel(logging.WARNING)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "conversion_id": getattr(record, "conversion_id", None),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in fields.items() if value is not None})


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        conversion_id = getattr(record, "conversion_id", None)
        subject = f"conversion {conversion_id}: " if conversion_id else ""
        lines = [f"{self.formatTime(record)} {record.levelname} {subject}{record.getMessage()}"]
        if record.exc_info:
            # Indented, so that no line of an error's text can pass for a record.
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(_printable, lines))


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
