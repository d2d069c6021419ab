"""Counters of the traffic that leaves the pod. What GPUs exchange inside a node passes none of them."""

import glob
from typing import NamedTuple

from trainwarden.collector.files import read_start

_RDMA_WORD = 4  # bytes
_LOOPBACK = b"lo"


class Traffic(NamedTuple):
    ethernet_sent: int | None = None
    ethernet_received: int | None = None
    rdma_sent: int | None = None
    rdma_received: int | None = None
    segments: int | None = None
    retransmitted: int | None = None


class TrafficMeter:
    def __init__(self, net: str = "/proc/self/net", rdma: str = "/sys/class/infiniband") -> None:
        self._net = net
        self._ports = glob.glob(f"{rdma}/*/ports/*/counters")

    def read(self) -> Traffic:
        return Traffic(
            *self._ethernet(), self._rdma("port_xmit_data"), self._rdma("port_rcv_data"), *self._tcp()
        )

    def _ethernet(self) -> tuple[int | None, int | None]:
        outer = [counts for name, counts in self._interfaces().items() if name != _LOOPBACK]
        if not outer:
            return None, None
        return sum(sent for sent, _ in outer), sum(received for _, received in outer)

    def _interfaces(self) -> dict[bytes, tuple[int, int]]:
        """The bytes that each has sent and received."""
        lines = (line.rpartition(b":") for line in read_start(f"{self._net}/dev", 64 * 1024).splitlines()[2:])
        rows = ((name.strip(), rest.split()) for name, _, rest in lines)
        return {name: (int(row[8]), int(row[0])) for name, row in rows if len(row) > 8}

    def _rdma(self, counter: str) -> int | None:
        texts = (read_start(f"{port}/{counter}", 32).strip() for port in self._ports)
        words = [int(text) for text in texts if text.isdigit()]
        return sum(words) * _RDMA_WORD if words else None

    def _tcp(self) -> tuple[int | None, int | None]:
        lines = read_start(f"{self._net}/snmp", 16 * 1024).splitlines()
        rows = [line.split() for line in lines if line.startswith(b"Tcp:")]
        counts = dict(zip(*rows, strict=False)) if len(rows) == 2 else {}
        if b"OutSegs" not in counts or b"RetransSegs" not in counts:
            return None, None
        return int(counts[b"OutSegs"]), int(counts[b"RetransSegs"])
