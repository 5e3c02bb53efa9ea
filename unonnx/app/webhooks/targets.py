"""Where a webhook may go. Whoever submits chooses the URL, and the server sits on the inside."""

import socket
from contextlib import suppress
from ipaddress import ip_address

import httpx

from unonnx.config.networks import Address, Networks

MAX_URL_LENGTH = 2048
_NOT_ALLOWED = "leads to an address that the server's UNONNX_WEBHOOK_NETWORKS doesn't allow"


class RefusedTarget(Exception):
    """Its text is the end of a sentence about the URL."""


def check_url(text: str, networks: Networks) -> httpx.URL:
    """Refuse what is wrong on its face. Names wait for `resolve`, since their addresses change."""
    if not networks:
        raise RefusedTarget("can't be used: the server's UNONNX_WEBHOOK_NETWORKS is `none`")
    try:
        url = httpx.URL(text)
        host = url.raw_host.decode("ascii")
        host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        raise RefusedTarget("is not a URL") from None
    if url.scheme not in ("http", "https") or not host or not _is_port(url.port):
        raise RefusedTarget("must be an http:// or https:// URL with a host and a valid port")
    if url.userinfo or len(text) > MAX_URL_LENGTH:
        raise RefusedTarget(f"must have no user name, and at most {MAX_URL_LENGTH} characters")
    if addresses := _evident_addresses(host):
        _allowed(addresses, networks)
    return url


def resolve(url: httpx.URL, networks: Networks) -> list[Address]:
    """The addresses to connect to. A second lookup might give others, so none may follow."""
    host = url.raw_host.decode("ascii")
    addresses = _evident_addresses(host) or [
        ip_address(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    ]
    return _allowed(addresses, networks)


def _is_port(port: int | None) -> bool:
    return port is None or 0 < port < 2**16


def _allowed(addresses: list[Address], networks: Networks) -> list[Address]:
    if allowed := [address for address in addresses if address in networks]:
        return allowed
    raise RefusedTarget(_NOT_ALLOWED)


def _evident_addresses(host: str) -> list[Address]:
    if f".{host}".rstrip(".").endswith(".localhost"):
        return [ip_address("127.0.0.1"), ip_address("::1")]
    with suppress(ValueError):
        return [ip_address(host)]
    # A resolver would also read 0x7f.1 and 2130706433 as addresses.
    with suppress(OSError):
        return [ip_address(socket.inet_aton(host))]
    return []
