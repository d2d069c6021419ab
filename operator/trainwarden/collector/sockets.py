"""The kernel's counters of the pod's TCP connections, from socket diagnostics. That needs no privilege."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

# From linux/netlink.h, sock_diag.h, inet_diag.h and tcp.h.
_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _INFO, _ESTABLISHED = 4, 20, 0x301, 2, 1
_REQUEST = struct.Struct("=IHH8xBBBxI48x")
_HEADER = struct.Struct("=IH10x")
_SOCKET = struct.Struct("=B7x16s16s4xQ20x")
_ATTRIBUTE = struct.Struct("=HH")
_TCP_INFO = struct.Struct("=68xI28xI16xQQ20xI8xQQ")  # as far as Linux 4.10 has it
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"

_TIMEOUT_SECONDS = 0.5


class TcpSocket(NamedTuple):
    cookie: int  # the kernel's name for it
    source: bytes  # a packed address, like the next
    peer: bytes
    round_trip: int  # smoothed, in microseconds
    retransmitted: int  # segments
    sent: int  # bytes that were acknowledged
    received: int
    segments: int
    busy: int  # microseconds with data to deliver
    held_back: int  # those of them in which the receiver had no room


def read_sockets() -> Iterator[TcpSocket]:
    """None where the kernel or a sandbox lacks socket diagnostics."""
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as netlink:
            netlink.settimeout(_TIMEOUT_SECONDS)
            wanted = (family, socket.IPPROTO_TCP, 1 << _INFO - 1, 1 << _ESTABLISHED)
            netlink.send(_REQUEST.pack(_REQUEST.size, _BY_FAMILY, _DUMP_REQUEST, *wanted))
            yield from filter(None, map(_parse, _messages(netlink)))


def _messages(netlink: socket.socket) -> Iterator[bytes]:
    while chunk := netlink.recv(32 * 1024):
        at = 0
        while at < len(chunk):
            length, kind = _HEADER.unpack_from(chunk, at)
            if kind != _BY_FAMILY:  # the end, or an error
                return
            yield chunk[at + _HEADER.size : at + length]
            at += _aligned(length)


def _parse(message: bytes) -> TcpSocket | None:
    family, source, peer, cookie = _SOCKET.unpack_from(message)
    at = _SOCKET.size
    while at < len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        if kind == _INFO and length >= _ATTRIBUTE.size + _TCP_INFO.size:
            counters = _TCP_INFO.unpack_from(message, at + _ATTRIBUTE.size)
            return TcpSocket(cookie, _address(family, source), _address(family, peer), *counters)
        at += _aligned(max(length, _ATTRIBUTE.size))
    return None


def _address(family: int, packed: bytes) -> bytes:
    return packed[:4] if family == socket.AF_INET else packed.removeprefix(_MAPPED_IPV4)


def _aligned(length: int) -> int:
    return (length + 3) & ~3
