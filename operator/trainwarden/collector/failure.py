"""Which of this pod's processes failed first, when, and whether for lack of memory."""

from typing import NamedTuple

from trainwarden.collector.sample import Sample
from trainwarden.protocol.records import Ending, LauncherReport, RankExit, Record


class Failure(NamedTuple):
    rank_exit_code: int | None = None
    moment: float | None = None
    out_of_memory: bool = False


def find_failure(sample: Sample, launcher: LauncherReport) -> Failure:
    def record_of(each: RankExit) -> Record:
        return sample.records.get(each.pid, Record())

    def order(each: RankExit) -> tuple[bool, float]:
        """A rank that lost a peer is never the cause, so it gets no credit for starting to exit early."""
        record = record_of(each)
        is_victim = record.ending == Ending.LOST_PEER
        return is_victim, each.seen_at if is_victim else min(record.ended_at or each.seen_at, each.seen_at)

    ranks = [each for each in sample.rank_exits if not 0 < launcher.stopping_at <= each.seen_at]
    if ranks:
        first = min(ranks, key=order)
    elif launcher.exit_code is not None:
        first = RankExit(launcher.child, launcher.exit_code, launcher.exited_at)
    else:
        return Failure()
    # With no supervisor, the rank may be the child of a shell script.
    endings = [record_of(first).ending] if ranks else [record.ending for record in sample.records.values()]
    out_of_memory = first.code != 0 and (launcher.oom_kills > 0 or Ending.OUT_OF_MEMORY in endings)
    return Failure(first.code if ranks else None, order(first)[1], out_of_memory)
