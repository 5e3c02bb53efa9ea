"""A Celery application for UNONNX_BROKER_URL, and for no other server."""

import logging
import os
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from celery import Celery

from unonnx.config.settings import Settings
from unonnx.errors import UsageError
from unonnx.store.records import Queue

log = logging.getLogger(__name__)

# Without these, a frozen Redis blocks its caller for good.
TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 2}


def broker_name(queue: Queue) -> str:
    return f"unonnx.{queue}"


def open_celery(settings: Settings) -> Celery:
    url = settings.broker_url or ""
    if not url.startswith(("redis://", "rediss://")):
        raise UsageError("UNONNX_BROKER_URL must be set to a redis:// or rediss:// URL")
    # Celery prefers these to what it is told, and they belong to some other program.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        log.warning("%s is ignored: the broker is UNONNX_BROKER_URL", name)
        del os.environ[name]
    broker = _verified(url) if url.startswith("rediss:") else url
    celery = Celery("unonnx", broker=broker, set_as_current=False)
    celery.conf.update(
        task_default_queue=broker_name("cpu"),
        task_ignore_result=True,
        # Together, these keep a busy worker from reserving a job that an idle one could run.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        broker_transport_options=TIMEOUTS,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return celery


def _verified(url: str) -> str:
    """Given no TLS options, kombu would send the password to any server."""
    address, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    required = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if required not in ("required", "optional", "none"):
        raise UsageError("UNONNX_BROKER_URL: ssl_cert_reqs must be required, optional or none")
    options["ssl_cert_reqs"] = required
    options.setdefault("ssl_check_hostname", str(required != "none"))
    if required == "none" or options["ssl_check_hostname"].lower() == "false":
        log.warning("UNONNX_BROKER_URL turns off a check of the broker's certificate")
    for name in options.keys() & {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}:
        options[name] = os.path.expanduser(options[name])
        if not Path(options[name]).is_file():
            raise UsageError(f"UNONNX_BROKER_URL: {name} names no file: {options[name]}")
    return f"{address}?{urlencode(options)}"
