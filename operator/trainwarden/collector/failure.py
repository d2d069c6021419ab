"""Which of this pod's processes failed first, when, and whether for lack of memory."""

from typing import NamedTuple

from trainwarden.collector.sample import Sample
from trainwarden.protocol.shared_files import ExitKind, LauncherReport, ProcessStats, RankExit

# torchrun gives the other ranks 30 s to end.
_WIND_DOWN_SECONDS = 60


class Failure(NamedTuple):
    rank_exit_code: int | None = None
    moment: float | None = None
    out_of_memory: bool = False


def find_failure(sample: Sample, launcher: LauncherReport) -> Failure:
    def stats_of(each: RankExit) -> ProcessStats:
        return sample.stats.get(each.pid, ProcessStats())

    def order(each: RankExit) -> tuple[bool, float]:
        """A rank that lost a peer is never the cause, so it gets no credit for starting to exit early."""
        stats = stats_of(each)
        is_victim = stats.ending == ExitKind.LOST_PEER
        return is_victim, each.seen_at if is_victim else min(stats.ended_at or each.seen_at, each.seen_at)

    ranks = _fatal_exits(sample.rank_exits, launcher)
    if ranks:
        first = min(ranks, key=order)
    elif launcher.exit_code is not None:
        first = RankExit(launcher.child, launcher.exit_code, launcher.exited_at)
    else:
        return Failure()
    # With no supervisor, the rank may be the child of a shell script.
    endings = [stats_of(first).ending] if ranks else [stats.ending for stats in sample.stats.values()]
    out_of_memory = first.code != 0 and (launcher.oom_kills > 0 or ExitKind.OUT_OF_MEMORY in endings)
    return Failure(first.code if ranks else None, order(first)[1], out_of_memory)


def _fatal_exits(exits: list[RankExit], launcher: LauncherReport) -> list[RankExit]:
    """Not those that we caused, nor those that a script lives through, as in `torchrun a || torchrun b`."""
    exits = [each for each in exits if not 0 < launcher.stopping_at <= each.seen_at]
    if not exits:
        return []
    last = exits[-1]
    ended_command = bool(launcher.exit_code) and launcher.exited_at - last.seen_at < _WIND_DOWN_SECONDS
    if last.supervisor != launcher.child and not ended_command:
        return []
    return [each for each in exits if each.supervisor == last.supervisor]
