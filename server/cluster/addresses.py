"""Finding the address at which other machines reach this one."""

import contextlib
import ipaddress
import logging
import socket

import psutil

from bellmesh.core.errors import InputError

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_REMEDY = "Give the address at which the nodes reach this machine, with --host or a launcher's BELLMESH_HOST."
# Reserved for documentation, so only the default route leads to them.
_FAR_AWAY = {socket.AF_INET: "192.0.2.1", socket.AF_INET6: "2001:db8::1"}

log = logging.getLogger("bellmesh")


def head_address(host: str | None) -> str:
    """The IPv4 or IPv6 address of this machine that `host` stands for. By default that is its host name.

    A name may lead only to loopback, as Debian's host names lead to 127.0.1.1. An interface's address is then used.
    """
    name = (host or socket.gethostname()).strip("[]")
    if "%" in name:
        raise InputError(f"{name} holds only on one link, and Ray cannot use such an address. {_REMEDY}")
    try:
        found = [_parsed(str(entry[4][0])) for entry in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError) as error:
        raise InputError(f"{name} is not an address of this machine: {error}. {_REMEDY}") from None
    own = sorted(filter(_can_listen_on, found), key=lambda address: (address.is_loopback, address.version))
    if not own:
        raise InputError(f"{name} is not an address of this machine. {_REMEDY}")
    if own[0].is_loopback and not _is_number(name) and (outward := _outward_address()):
        log.warning("%s leads to %s, which no other machine can reach, so the head is at %s.", name, own[0], outward)
        return str(outward)
    return str(own[0])


def _outward_address() -> _Address | None:
    """The address of the default route's interface, or else of the first that is up. IPv4 comes first."""
    running = {name for name, state in psutil.net_if_stats().items() if state.isup}
    listed = [
        _parsed(entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in running and entry.family in _FAR_AWAY
    ]
    routed = []
    for family, far_away in _FAR_AWAY.items():
        # Connecting a datagram socket chooses a route and sends nothing. It fails if there is no such route.
        with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((far_away, 9))
            routed.append(_parsed(probe.getsockname()[0]))
    usable = [address for address in listed if not (address.is_loopback or address.is_link_local)]
    return min(usable, key=lambda address: (address not in routed, address.version), default=None)


def _parsed(text: str) -> _Address:
    """An IP address from text. The IPv6 form ::ffff:a.b.c.d, which dual-stack servers report, is taken as IPv4."""
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def _is_number(name: str) -> bool:
    try:
        _parsed(name)
    except ValueError:
        return False
    return True


def _can_listen_on(address: _Address) -> bool:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        socket.create_server((str(address), 0), family=family).close()
    except OSError:
        return False
    return not address.is_unspecified
