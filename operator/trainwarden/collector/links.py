"""Adds up TCP connections by peer, and keeps the few busiest. No I/O and no clock of its own."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from ipaddress import ip_address
from typing import NamedTuple

from trainwarden.collector.sockets import TcpSocket
from trainwarden.protocol.measurements import MAX_ADDRESSES, MAX_LINKS, Link

# Heartbeats and polls stay below this. A late acknowledgement of each would make their link look busy.
_MIN_BYTES_PER_SECOND = 8 * 1024
_MAX_FOLLOWED = 8192
# Gloo connects every rank to every other, and a long list takes long to read.
_MANY_SOCKETS, _PAUSE_SECONDS = 2000, 29.5


class LinkUse(NamedTuple):
    """Within some period."""

    busy_seconds: float  # of the busiest connection: several work side by side
    sent: int
    received: int
    segments: int
    retransmitted: int
    round_trip: float  # of that connection, at the end


class LinkMeter:
    def __init__(self, read_sockets: Callable[[], Iterable[TcpSocket]]) -> None:
        self.addresses: tuple[str, ...] = ()  # from which it has sent
        self._read_sockets = read_sockets
        self._before: dict[int, TcpSocket] = {}
        self._read_at = self._due_at = 0.0

    def read(self, now: float) -> dict[str, LinkUse]:
        """Since the last reading, by the peer's address."""
        if now < self._due_at:
            return {}
        enough, self._read_at = _MIN_BYTES_PER_SECOND * (now - self._read_at), now
        before, self._before, count = self._before, {}, 0
        uses: dict[tuple[bytes, bytes], list[LinkUse]] = defaultdict(list)
        for each in self._read_sockets():
            count += 1
            if each.sent + each.received < _MIN_BYTES_PER_SECOND or each.source == each.peer:
                continue
            if len(self._before) < _MAX_FOLLOWED:
                self._before[each.cookie] = each
            if (old := before.get(each.cookie)) and (
                use := _between(old, each)
            ).sent + use.received >= enough:
                uses[each.source, each.peer].append(use)
        self._due_at = now + _PAUSE_SECONDS * (count > _MANY_SOCKETS)
        by_peer: dict[str, list[LinkUse]] = defaultdict(list)
        sources = dict.fromkeys(self.addresses)
        for (source, peer), connections in uses.items():
            own, other = ip_address(source), ip_address(peer)
            # A host on the internet is no worker, and its address is nobody else's business.
            if not other.is_loopback and (own.is_global or not other.is_global):
                by_peer[str(other)] += connections
                sources[str(own)] = None
        self.addresses = tuple(sources)[:MAX_ADDRESSES]
        return _busiest({peer: _side_by_side(connections) for peer, connections in by_peer.items()})


def links_over(periods: Iterable[Mapping[str, LinkUse]], seconds: float) -> tuple[Link, ...]:
    """`periods` follow each other, and last that long together."""
    by_peer: dict[str, list[LinkUse]] = defaultdict(list)
    for period in periods:
        for peer, use in period.items():
            by_peer[peer].append(use)
    return tuple(
        Link(
            peer=peer,
            sent=round(use.sent / seconds),
            received=round(use.received / seconds),
            busy=round(min(1, use.busy_seconds / seconds), 4),
            round_trip=round(use.round_trip / len(by_peer[peer]), 6),
            retransmitted=round(min(1, use.retransmitted / max(1, use.segments)), 4),
        )
        for peer, use in _busiest({peer: _sum(uses) for peer, uses in by_peer.items()}).items()
    )


def _between(old: TcpSocket, new: TcpSocket) -> LinkUse:
    # A receiver that is not ready holds the sender back, which is not the link's doing.
    busy = (new.busy - new.held_back) - (old.busy - old.held_back)
    return LinkUse(
        max(0, busy) / 1e6,
        new.sent - old.sent,
        new.received - old.received,
        (new.segments - old.segments) % 2**32,
        (new.retransmitted - old.retransmitted) % 2**32,
        new.round_trip / 1e6,
    )


def _sum(uses: list[LinkUse]) -> LinkUse:
    return LinkUse(*map(sum, zip(*uses, strict=True)))


def _side_by_side(uses: list[LinkUse]) -> LinkUse:
    busiest = max(uses)
    return _sum(uses)._replace(busy_seconds=busiest.busy_seconds, round_trip=busiest.round_trip)


def _busiest(uses: Mapping[str, LinkUse]) -> dict[str, LinkUse]:
    return dict(heapq.nlargest(MAX_LINKS, uses.items(), key=lambda item: item[1]))
