"""`profile`: which functions take the time, and how much of it goes to collectives."""

import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
from rich.console import Group, RenderableType

from trainwarden.api.base import Model
from trainwarden.cli.plugin import pod_requests
from trainwarden.cli.plugin.profile_files import FORMATS, Graph, python_graph
from trainwarden.cli.plugin.session import Session
from trainwarden.cli.plugin.terminal import (
    DIM,
    note,
    number,
    percent,
    seconds,
    section,
    table,
    text,
    unread_section,
)
from trainwarden.protocol import profiles, requests
from trainwarden.protocol.profiles import Profile, ProfilePhase
from trainwarden.protocol.stacks import Frame
from trainwarden.sdk.connection import WorkerPod

GPU_CAVEAT = "Measured on the host. GPU collectives are asynchronous, so their share is a lower bound."

_FUNCTIONS_SHOWN = 15
_MAX_FUNCTIONS = 200

ByWorker = Mapping[int, Sequence[Profile]]


class ProfiledProcess(Model):
    worker: int
    rank: int | None
    pid: int
    seconds: float
    asynchronous: bool
    data_wait: float
    compute: float
    communication: float
    checkpoint: float


class Function(Model):
    """Shares are of the time of all processes."""

    function: str
    file: str
    line: int
    own_share: float
    total_share: float


class Summary(Model):
    processes: list[ProfiledProcess]
    functions: list[Function]
    unread: list[str]


async def sample(session: Session, name: str, only: tuple[int, ...], duration: int) -> ByWorker:
    workers = await pod_requests.workers_with_hook(session, name, only)
    note(f"Sampling {name} for {seconds(duration)}...")
    return await sample_workers(session, workers, duration)


async def sample_workers(session: Session, workers: list[WorkerPod], duration: int) -> ByWorker:
    request = requests.PodRequest(profile=requests.number_at(time.time()), seconds=duration)
    found = {
        index: [profile for profile in profiles.parse(log, request.profile) if profile.seconds]
        for index, log in (await pod_requests.send(session, workers, request)).items()
    }
    session.unread += [
        f"worker {index}: no samples. It has no Python process with the hook, or the GIL was never "
        "released: try `stacks`"
        for index in found
        if not found[index]
    ]
    if not any(found.values()):
        raise click.ClickException("\n".join(session.unread))
    return found


def summarize(found: ByWorker, unread: Sequence[str]) -> Summary:
    own: dict[Frame, float] = defaultdict(float)
    total: dict[Frame, float] = defaultdict(float)
    stacks = [stack for each in found.values() for profile in each for stack in profile.stacks]
    whole = sum(stack.seconds for stack in stacks)
    for stack in stacks:
        for frame in stack.frames[-1:]:
            own[frame] += stack.seconds / whole
        for frame in dict.fromkeys(stack.frames):  # once, however deep it recurses
            total[frame] += stack.seconds / whole
    return Summary(
        processes=[
            ProfiledProcess(
                worker=index,
                rank=profile.rank,
                pid=profile.pid,
                seconds=round(profile.seconds, 3),
                asynchronous=profile.asynchronous,
                **{phase.value: round(profile.share(phase), 4) for phase in ProfilePhase},
            )
            for index, each in found.items()
            for profile in each
        ],
        functions=[
            Function(
                function=frame.function,
                file=frame.file,
                line=frame.line,
                own_share=round(own[frame], 4),
                total_share=round(total[frame], 4),
            )
            for frame in sorted(total, key=lambda frame: (-own[frame], -total[frame]))[:_MAX_FUNCTIONS]
        ],
        unread=list(unread),
    )


def graphs(found: ByWorker) -> dict[str, Graph]:
    return {
        f"worker {index} " + (f"pid {each.pid}" if each.rank is None else f"rank {each.rank}"): python_graph(
            each
        )
        for index in found
        for each in found[index]
    }


def save(named: Mapping[str, Graph], name: str, kind: str, path: Path | None) -> None:
    path = path or Path(f"{name[:200]}-{time.strftime('%Y%m%d-%H%M%S')}.{kind}.json")
    try:
        path.write_text(json.dumps(FORMATS[kind](name, named)))
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
    note(f"Saved {path}, for {'speedscope.app' if kind == 'speedscope' else 'ui.perfetto.dev'}")


def view(summary: Summary) -> RenderableType:
    processes = summary.processes
    collectives = sum(each.communication * each.seconds for each in processes)
    headline = (
        f"{percent(collectives / sum(each.seconds for each in processes))} of the time is in collectives."
    )
    shares = table(
        ["WORKER", "RANK", "SAMPLED", "DATA", "COMPUTE", "COLLECTIVES", "CHECKPOINT"],
        (
            [
                str(each.worker),
                number(each.rank),
                seconds(each.seconds),
                *map(percent, (each.data_wait, each.compute, each.communication, each.checkpoint)),
            ]
            for each in processes
        ),
    )
    caveat = [text(GPU_CAVEAT, DIM)] if any(each.asynchronous for each in processes) else []
    # Leave out library functions that only call others.
    relevant = [each for each in summary.functions if each.own_share or "-packages/" not in each.file]
    functions = table(
        ["OWN", "TOTAL", "FUNCTION", "FILE"],
        (
            [
                f"{each.own_share:.1%}",
                f"{each.total_share:.1%}",
                each.function,
                f"{each.file.rpartition('-packages/')[2]}:{each.line}",
            ]
            for each in relevant[:_FUNCTIONS_SHOWN]
        ),
    )
    return Group(
        text(headline, "bold"),
        section("Processes", shares, *caveat),
        section("Functions", functions),
        *unread_section(summary.unread),
    )
