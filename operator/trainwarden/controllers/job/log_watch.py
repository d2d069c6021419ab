"""Follows one job's logs for `stall.logPattern`."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from trainwarden.api.cluster import Pod
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.clients.logs import Cursor, read_new_lines
from trainwarden.decisions.job.log_progress import LogProgress, after_reading

_AT_ONCE = 8


class LogWatch:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._cursors: dict[str, Cursor] = {}  # by pod UID
        self._attempt = 0
        self._progress = LogProgress(time.time())

    async def look(self, kube: Kube, pods: Sequence[Pod], attempt: int, *, reused_pods: bool) -> LogProgress:
        if attempt != self._attempt:
            self._attempt, self._progress = attempt, LogProgress(time.time())
            self._cursors.clear()
        self._progress = replace(self._progress, unreadable="")
        # One match is enough, and it is nearly always the first worker that logs.
        for batch in [pods[:1], *(pods[i : i + _AT_ONCE] for i in range(1, len(pods), _AT_ONCE))]:
            matches = await asyncio.gather(*(self._read(kube, pod, reused_pods) for pod in batch))
            if any(matches):
                self._progress = replace(self._progress, unreadable="")
                break
        return self._progress

    async def _read(self, kube: Kube, pod: Pod, reused: bool) -> bool:
        cursor = self._cursors.get(pod.meta.uid)
        try:
            new = await read_new_lines(kube, pod.meta, cursor)
        except ApiError as error:
            self._progress = replace(
                self._progress, unreadable=f"the log of {pod.meta.name} cannot be read ({error})"
            )
            return False
        self._cursors[pod.meta.uid] = new.cursor
        now, before = time.time(), self._progress
        # What a reused pod logged before our first look may be the last attempt's.
        lines = [] if reused and not cursor else new.lines
        self._progress = after_reading(before, self.pattern, lines, now)
        matched = self._progress is not before
        if not matched and not new.complete:
            flood = f"{pod.meta.name} has logged more than can be read" if cursor else ""
            self._progress = replace(before, quiet_since=now, unreadable=flood or before.unreadable)
        return matched
