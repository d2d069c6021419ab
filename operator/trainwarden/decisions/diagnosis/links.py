"""The TCP links between a job's workers."""

from collections.abc import Sequence
from typing import NamedTuple

from trainwarden.decisions.diagnosis.causes import MeasuredWorker, format_rate, format_seconds
from trainwarden.protocol.measurements import Link


class WorkerLink(NamedTuple):
    sender: MeasuredWorker
    receiver: MeasuredWorker
    link: Link

    @property
    def ends(self) -> frozenset[int]:
        return frozenset((self.sender.index, self.receiver.index))

    def __str__(self) -> str:
        link = self.link
        resent = f", and {link.retransmitted:.1%} is retransmitted" if link.retransmitted >= 0.001 else ""
        return (
            f"The link from {self.sender.name} to {self.receiver.name} is busy {link.busy:.0%} of the time "
            f"with {format_rate(link.sent)}. A round trip takes {format_seconds(link.round_trip)}{resent}."
        )


def links_between(workers: Sequence[MeasuredWorker]) -> list[WorkerLink]:
    """The busiest first. Links to any other host are left out."""
    owners = {address: worker for worker in workers for address in worker.measured.addresses}
    owners |= {worker.ip: worker for worker in workers if worker.ip}
    links = [
        WorkerLink(worker, receiver, link)
        for worker in workers
        for link in worker.measured.links
        if (receiver := owners.get(link.peer)) and receiver is not worker
    ]
    return sorted(links, key=lambda each: -each.link.busy)


def sending_share(links: Sequence[WorkerLink]) -> float:
    """Of the worker that sends for longest, if it uses its links one after another."""
    shares: dict[int, float] = {}
    for each in links:
        shares[each.sender.index] = shares.get(each.sender.index, 0) + each.link.busy
    return max(shares.values(), default=0)


def common_end(links: Sequence[WorkerLink]) -> MeasuredWorker | None:
    """The one worker that is on every slow link, if there are several of those, and fast ones as well."""
    slow = {each.ends for each in links if each.link.busy >= links[0].link.busy / 3}
    if len(slow) < 2 or all(each.ends in slow for each in links):
        return None
    shared = frozenset.intersection(*slow)
    return next((worker for worker in (links[0].sender, links[0].receiver) if worker.index in shared), None)
