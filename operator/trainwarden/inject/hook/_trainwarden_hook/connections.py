"""Who is at the other end of a socket or a pipe, and whether data moves."""

from __future__ import annotations

import os
import sys
from time import monotonic

from . import kernel, private, stats

_TCP_INFO_BYTES = 160
_STREAM_SEGMENTS = 8  # a request takes fewer
_UNANSWERED_MILLISECONDS = 5000  # keep-alives are answered sooner
_CLOCK_ERROR = 0.02  # the kernel counts these ages in ticks of up to 10 ms
_TRANSFER_RATE = 16 * 1024  # bytes a second on one connection; keep-alives and heartbeats are a few hundred


class Connection:
    def __init__(self, peer: str, info: bytes, asked_at: float) -> None:
        """`info` is the kernel's `struct tcp_info`, whose ages count back from `asked_at`."""
        self.peer = peer
        since_sent, _, since_received = memoryview(info[44:56]).cast("I")
        acknowledged, received = memoryview(info[120:136]).cast("Q")
        (segments_sent,) = memoryview(info[156:160]).cast("I")
        self._is_one_way = not received and segments_sent >= _STREAM_SEGMENTS
        self._sent_at = asked_at - since_sent / 1000
        self._received_at = asked_at - since_received / 1000 if received else 0
        self._silent_since = asked_at - since_received / 1000  # with nothing received, when it was opened
        self.bytes_moved = acknowledged + received
        self.awaits_reply = (
            acknowledged > 1 and since_sent <= since_received and since_received > _UNANSWERED_MILLISECONDS
        )

    def was_asked_after(self, step_end: float) -> bool:
        """The last step's collective is no request.

        Gloo's goes both ways as the step ends. NCCL's goes later, on a one-way connection that is older.
        """
        if self._is_one_way and self._silent_since + _CLOCK_ERROR < step_end:
            return False
        is_collective = self._sent_at - _CLOCK_ERROR < step_end < self._received_at + _CLOCK_ERROR
        return self._sent_at > step_end and not is_collective


def connection_at(descriptor: int) -> Connection | None:
    """None unless it is a connected TCP socket."""
    sockets = sys.modules.get(private.SOCKET_MODULE)
    if sockets is None or not kernel.target_of(descriptor).startswith("socket:"):
        return None
    try:
        # The flag only tells Python to leave the descriptor's mode alone.
        borrowed = sockets.socket(
            sockets.AF_INET6, sockets.SOCK_STREAM | sockets.SOCK_NONBLOCK, 0, descriptor
        )
    except OSError:
        return None
    try:
        # Before the call, as a wait for the GIL after it would make the last step's traffic look newer.
        asked_at = monotonic()
        info = borrowed.getsockopt(sockets.IPPROTO_TCP, sockets.TCP_INFO, _TCP_INFO_BYTES)
        host, port = borrowed.getpeername()[:2]
        return Connection(f"{host} port {port}", info.ljust(_TCP_INFO_BYTES, b"\0"), asked_at)
    except OSError:
        return None
    finally:
        borrowed.detach()


def is_private_pipe(descriptor: int) -> bool:
    """Whether this process has both ends, and no other has any. DataLoader workers inherit them all."""
    pipe = kernel.target_of(descriptor)
    if not pipe.startswith("pipe:"):
        return False
    ends = {_access_mode(each) for each in _descriptors_of("self", pipe)}
    return len(ends) > 1 and not any(
        _descriptors_of(pid, pipe)
        for pid in kernel.numbers_in("/proc")
        if pid != os.getpid() and stats.read_number(pid, stats.ROLE) != stats.ROLE_LOADER
    )


def _descriptors_of(process: int | str, target: str) -> list[int]:
    descriptors = kernel.numbers_in(f"/proc/{process}/fd")
    return [each for each in descriptors if kernel.target_of(each, process) == target]


def _access_mode(descriptor: int) -> int:
    flags = kernel.read(f"/proc/self/fdinfo/{descriptor}").partition(b"flags:")[2].partition(b"\n")[0]
    return int(flags or b"0", 8) & os.O_ACCMODE


class Transfers:
    """Follows all of the process's connections, whichever thread uses them."""

    def __init__(self) -> None:
        self._read_at = 0.0
        self._connections: list[Connection] = []
        self._bytes: dict[int, int] = {}
        self._busy: set[int] = set()

    def silent_peer(self, asked_after: float) -> str | None:
        """A peer that owed a reply at the last call of `busy_peer`."""
        unanswered = (
            each for each in self._connections if each.awaits_reply and each.was_asked_after(asked_after)
        )
        return next((each.peer for each in unanswered), None)

    def busy_peer(self) -> str | None:
        """A peer with which data keeps moving, as in a large collective or an upload."""
        found = {each: connection_at(each) for each in kernel.numbers_in("/proc/self/fd")}
        connections = {descriptor: each for descriptor, each in found.items() if each}
        self._connections = list(connections.values())
        enough, self._read_at = _TRANSFER_RATE * (monotonic() - self._read_at), monotonic()
        before, self._bytes = self._bytes, {key: each.bytes_moved for key, each in connections.items()}
        busy = {key for key, count in self._bytes.items() if count - before.get(key, count) >= enough}
        lasting, self._busy = busy & self._busy, busy
        return connections[min(lasting)].peer if lasting else None
