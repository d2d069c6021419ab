"""Follows one attempt's logs for `stall.logPattern`, or without one for the usual progress lines."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from trainwarden.clients.kube import ApiError, Kube
from trainwarden.clients.logs import Cursor, read_new_lines
from trainwarden.decisions.job.log_progress import (
    Groups,
    LogProgress,
    after_guesses,
    after_match,
    first_match,
    usual_lines,
)
from trainwarden.model.cluster import Pod

_AT_ONCE = 8
# A pattern and a log are both a tenant's, and together can take minutes. An ordinary pair takes 4 us a line.
_CPU_SECONDS = 0.25
_MATCHERS = ThreadPoolExecutor(2, "log-pattern")


class LogWatch:
    def __init__(self, pattern: str | None, attempt: int) -> None:
        self.pattern, self.attempt = pattern, attempt
        self._cursors: dict[str, Cursor] = {}  # by pod UID
        self._progress = LogProgress(time.time(), is_guess=pattern is None)

    async def read(self, kube: Kube, pods: Sequence[Pod], *, reused_pods: bool) -> LogProgress:
        self._progress = replace(self._progress, unreadable="")
        # One match is enough, and it is nearly always the first worker that logs.
        for batch in [pods[:1], *(pods[i : i + _AT_ONCE] for i in range(1, len(pods), _AT_ONCE))]:
            matches = await asyncio.gather(*(self._read_pod(kube, pod, reused_pods) for pod in batch))
            if any(matches):
                self._progress = replace(self._progress, unreadable="")
                break
        return self._progress

    async def _read_pod(self, kube: Kube, pod: Pod, reused: bool) -> bool:
        cursor = self._cursors.get(pod.meta.uid)
        try:
            new = await read_new_lines(kube, pod.meta, cursor)
        except ApiError as error:
            self._progress = replace(
                self._progress, unreadable=f"the log of {pod.meta.name} cannot be read ({error})"
            )
            return False
        self._cursors[pod.meta.uid] = new.cursor
        # What a reused pod logged before our first read may be the last attempt's.
        lines = [] if reused and not cursor else new.lines
        try:
            found = await asyncio.get_running_loop().run_in_executor(
                _MATCHERS, self._search, _within_budget(lines)
            )
        except TimeoutError:
            self._mark_gap(f"it is too costly to try on all that {pod.meta.name} logs")
            return False
        before, now = self._progress, time.time()
        after = (
            after_match(before, found[0], now)
            if self.pattern and found
            else after_guesses(before, found, now)
        )
        if after != before:
            # The first read, as by a new operator, finds lines of any age.
            self._progress = replace(after, matched_at=now if cursor else after.matched_at)
        elif not new.complete:
            self._mark_gap(f"{pod.meta.name} has logged more than can be read" if cursor else "")
        return after != before

    def _search(self, lines: Iterator[str]) -> list[Groups]:
        if not self.pattern:
            return usual_lines(lines)
        groups = first_match(self.pattern, lines)
        return [] if groups is None else [groups]

    def _mark_gap(self, cause: str) -> None:
        before = self._progress
        self._progress = replace(before, quiet_since=time.time(), unreadable=cause or before.unreadable)


def _within_budget(lines: Sequence[str]) -> Iterator[str]:
    """Raises TimeoutError once the thread that takes them has spent too much."""
    deadline = time.thread_time() + _CPU_SECONDS
    for line in lines:
        if time.thread_time() > deadline:
            raise TimeoutError
        yield line
