"""The sections of `status` about what ranks and workers exchange: collectives and links."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from rich.console import RenderableType

from trainwarden.cli.plugin.status import WorkerReport
from trainwarden.cli.plugin.terminal import DIM, number, percent, seconds, size, table, text

_CLEAR_GAP = 0.1  # a sampled share can be a few points off
_UNTIMED = "On a GPU, IN FLIGHT begins when the host launches a collective, so it is an upper bound."


def collectives(workers: Sequence[WorkerReport]) -> Iterator[RenderableType]:
    shares: dict[int, float] = {}  # by rank
    rows, is_untimed = [], False
    for worker in workers:
        own = {
            rank.rank: rank.in_collectives for rank in worker.recent.ranks if rank.in_collectives is not None
        }
        if not own:
            continue
        counts = [rank.collectives for rank in worker.recent.ranks if rank.collectives is not None]
        sizes = [rank.collective_bytes for rank in worker.recent.ranks if rank.collective_bytes is not None]
        count, total = (fmean(values) if values else None for values in (counts, sizes))
        rows.append([str(worker.worker), number(count, digits=3), size(total), percent(fmean(own.values()))])
        shares |= own
        is_untimed |= worker.recent.asynchronous and not worker.recent.collectives_timed
    if not rows:
        return
    yield table(["WORKER", "PER STEP", "SIZE", "IN FLIGHT"], rows)
    last, *others = sorted(shares, key=shares.__getitem__)
    if others and shares[others[len(others) // 2]] - shares[last] >= _CLEAR_GAP:
        yield text(
            f"Rank {last} arrives last, and is in collectives for {percent(shares[last])} of the time."
        )
    if is_untimed:
        yield text(_UNTIMED, DIM)


def links(workers: Sequence[WorkerReport]) -> Iterator[RenderableType]:
    names = {address: f"worker {each.worker}" for each in workers for address in each.recent.addresses}
    rows = [
        [
            str(worker.worker),
            names.get(link.peer, link.peer),
            percent(link.busy),
            f"{size(link.sent)} / {size(link.received)}",
            seconds(link.round_trip),
            f"{link.retransmitted:.1%}",
        ]
        for worker in workers
        for link in worker.recent.links[:1]
    ]
    if rows:
        yield table(["WORKER", "TO", "BUSY", "TRAFFIC", "ROUND TRIP", "RESENT"], rows)
        yield text("Each worker's busiest TCP link. Sent / received per second.", DIM)
