"""Which addresses the operator lets webhooks reach."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from typing import Self

Address = IPv4Address | IPv6Address

_UNICAST_6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some versions of Python take these for global: protocol assignments, 6to4 with its relays,
# Teredo, and the address at which Azure serves its virtual machines.
_NOT_PUBLIC = [
    ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "2001::/23", "168.63.129.16")
]


@dataclass(frozen=True)
class Networks:
    public: bool
    listed: tuple[IPv4Network | IPv6Network, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `public`, `none`, addresses and networks, separated by commas."""
        names = {name.strip().lower() for name in text.split(",")}
        return cls("public" in names, tuple(map(ip_network, names - {"public", "none", ""})))

    def __bool__(self) -> bool:
        return self.public or bool(self.listed)

    def __contains__(self, address: Address) -> bool:
        address = _unwrapped(address)
        is_listed = any(address in network for network in self.listed)
        return is_listed or (self.public and _is_public(address))


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if it does."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def _is_public(address: Address) -> bool:
    if address.version == 6 and address not in _UNICAST_6:
        return False
    is_special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not is_special
