"""`stacks`: the Python stack of every rank. Identical stacks are shown once."""

import time
from collections.abc import Mapping, Sequence

from rich.console import Group, RenderableType

from trainwarden.api.base import Model
from trainwarden.cli.plugin import pod_requests
from trainwarden.cli.plugin.session import Session
from trainwarden.cli.plugin.terminal import DIM, indented, name_some, section, text, unread_section
from trainwarden.decisions.stall.suspect import find_suspect
from trainwarden.protocol import requests, stacks
from trainwarden.protocol.stacks import Frame, RankStack


class DumpedProcess(Model):
    worker: int
    rank: int | None
    pid: int
    activity: str
    frames: tuple[Frame, ...]  # innermost first
    loader_frames: tuple[Frame, ...]

    @property
    def name(self) -> str:
        return f"worker {self.worker}" if self.rank is None else f"rank {self.rank} (worker {self.worker})"


class Dump(Model):
    summary: str | None
    processes: list[DumpedProcess]
    unread: list[str]


async def gather(session: Session, name: str, only: tuple[int, ...]) -> Dump:
    workers = await pod_requests.workers_with_hook(session, name, only)
    number = requests.number_at(time.time())
    answers = await pod_requests.send(session, workers, requests.PodRequest(stacks=number))
    return describe({index: stacks.parse(log, number) for index, log in answers.items()}, session.unread)


def describe(by_worker: Mapping[int, Sequence[RankStack]], unread: Sequence[str]) -> Dump:
    suspect = find_suspect(by_worker)
    without = [
        f"worker {index}: no Python process has the hook" for index in by_worker if not by_worker[index]
    ]
    processes = [
        DumpedProcess(
            worker=index,
            rank=stack.rank,
            pid=stack.pid,
            activity=stack.activity,
            frames=stack.frames,
            loader_frames=stack.loader_frames,
        )
        for index, found in by_worker.items()
        for stack in found
    ]
    return Dump(
        summary=suspect.description if suspect else None, processes=processes, unread=[*unread, *without]
    )


def view(dump: Dump) -> RenderableType:
    groups: dict[object, list[DumpedProcess]] = {}
    for process in dump.processes:
        groups.setdefault((process.activity, process.frames, process.loader_frames), []).append(process)
    parts: list[RenderableType] = [text(dump.summary or "No process gave a stack.", "bold")]
    for group in sorted(groups.values(), key=len):
        first, who = group[0], name_some([each.name for each in group], limit=8)
        lines = _frames(first.frames)
        if first.loader_frames:
            lines += [text("Its DataLoader worker:", "bold"), indented(*_frames(first.loader_frames))]
        parts.append(section(f"{who}: {first.activity}", *lines))
    return Group(*parts, *unread_section(dump.unread))


def _frames(frames: Sequence[Frame]) -> list[RenderableType]:
    """Innermost last, as Python prints a traceback."""
    return [
        text(
            f'File "{frame.file}", line {frame.line}, in {frame.function}',
            DIM if "/lib/python3" in frame.file or "-packages/" in frame.file else "",
        )
        for frame in reversed(frames)
    ]
