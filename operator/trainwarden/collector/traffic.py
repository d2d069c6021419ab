"""Counters of the traffic that leaves the pod. What GPUs exchange inside a node passes none of them."""

import glob
from typing import NamedTuple

from trainwarden.collector.files import read_start

# A port's files for sent and received, and their unit in bytes. Cards such as EFA have only the second kind.
_RDMA_COUNTERS = (
    ("counters/port_xmit_data", "counters/port_rcv_data", 4),
    ("hw_counters/tx_bytes", "hw_counters/rx_bytes", 1),
)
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
        # Linux shows counters only in a device's own network: the node's, or that of a pod that has it.
        self._ports = glob.glob(f"{rdma}/*/ports/*")

    def read(self) -> Traffic:
        return Traffic(*self._ethernet(), *self._rdma(), *self._tcp())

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

    def _rdma(self) -> tuple[int | None, int | None]:
        ports = [counts for port in self._ports if (counts := _rdma_bytes(port))]
        if not ports:
            return None, None
        return sum(sent for sent, _ in ports), sum(received for _, received in ports)

    def _tcp(self) -> tuple[int | None, int | None]:
        lines = read_start(f"{self._net}/snmp", 16 * 1024).splitlines()
        rows = [line.split() for line in lines if line.startswith(b"Tcp:")]
        counts = dict(zip(*rows, strict=False)) if len(rows) == 2 else {}
        if b"OutSegs" not in counts or b"RetransSegs" not in counts:
            return None, None
        return int(counts[b"OutSegs"]), int(counts[b"RetransSegs"])


def _rdma_bytes(port: str) -> tuple[int, int] | None:
    for *names, unit in _RDMA_COUNTERS:
        sent, received = (read_start(f"{port}/{name}", 32).strip() for name in names)
        if sent.isdigit() and received.isdigit():
            return int(sent) * unit, int(received) * unit
    return None
