"""A trace as tables, which end with the one sentence that says where the time goes."""

from collections import defaultdict
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from trainwarden.cli.plugin.terminal import (
    ABSENT,
    DIM,
    number,
    percent,
    seconds,
    section,
    size,
    table,
    text,
    unread_section,
)
from trainwarden.cli.plugin.trace import TracedProcess, TraceReport
from trainwarden.decisions.trace.verdict import WORDS, Role
from trainwarden.model.trace import Calls, Cause, Reads, Thread

_PROCESSES_SHOWN = 32
_ROWS_SHOWN = 10
_CAUSES_SHOWN = 4


def view(report: TraceReport) -> RenderableType:
    working = [each for each in report.processes if each.role is not Role.OTHER] or report.processes
    # If not all fit: the worker that the sentence names, and ranks before loaders.
    ranked = sorted(working, key=lambda each: (each.worker != report.worker, each.role is Role.LOADER))
    chosen = {(each.worker, each.pid) for each in ranked[:_PROCESSES_SHOWN]}
    shown = [each for each in working if (each.worker, each.pid) in chosen]
    more = len(working) - len(shown)
    remarks = [text(f"{more} more are in -o json, or choose with --worker.", DIM)] if more else []
    mounts = [(each, reads) for each in working for reads in each.mounts]
    files = [(each, reads) for each in working for reads in each.files]
    calls = [(each, call) for each in working for call in _calls_of(each)]
    return Group(
        text(f"Traced for {seconds(report.seconds)}."),
        section("Main threads", _time_table(shown), *remarks),
        *([section("Reads by mount", _reads_table("MOUNT", mounts))] if mounts else []),
        *([section("Reads by file", _reads_table("FILE", files))] if files else []),
        *([section("Library calls", _calls_table(calls))] if calls else []),
        *unread_section(report.unread),
        Text(),
        text(report.finding, "bold"),
    )


def _time_table(processes: Sequence[TracedProcess]) -> RenderableType:
    return table(
        ["WORKER", "RANK", "PID", "PROCESS", "ON CPU", "OFF CPU"],
        (
            [
                *_identity(each),
                each.main.name + " (loader)" * (each.role is Role.LOADER),
                percent(each.main.share(Cause.RUNNING)),
                _off_cpu(each.main),
            ]
            for each in processes
        ),
        prose=True,
    )


def _identity(process: TracedProcess) -> list[str]:
    return [str(process.worker), number(process.rank), str(process.pid)]


def _off_cpu(thread: Thread) -> str:
    causes = [
        cause for cause in thread.seconds if cause is not Cause.RUNNING and thread.share(cause) >= 0.005
    ]
    largest = sorted(causes, key=thread.share, reverse=True)[:_CAUSES_SHOWN]
    return ", ".join(f"{percent(thread.share(cause))} {WORDS[cause]}" for cause in largest) or ABSENT


def _reads_table(heading: str, rows: Sequence[tuple[TracedProcess, Reads]]) -> RenderableType:
    return table(
        ["WORKER", "RANK", "PID", "BY", "READS", "SIZE", "MEAN", "SLOWEST", "TOTAL", heading],
        (
            [
                *_identity(process),
                reads.access,
                str(reads.count),
                size(reads.bytes or None),
                *map(seconds, (reads.seconds / (reads.count or 1), reads.slowest, reads.seconds)),
                reads.file or f"{reads.mount} ({reads.file_system})",
            ]
            for process, reads in sorted(rows, key=lambda row: -row[1].seconds)[:_ROWS_SHOWN]
        ),
        prose=True,
    )


def _calls_of(process: TracedProcess) -> list[Calls]:
    """Summed over its threads."""
    by_function = defaultdict(list)
    for call in (call for thread in process.threads for call in thread.calls):
        by_function[call.library, call.function].append(call)
    sums = ("count", "timed", "seconds")
    return [
        calls[0].model_copy(update={name: sum(getattr(each, name) for each in calls) for name in sums})
        for calls in by_function.values()
    ]


def _calls_table(rows: Sequence[tuple[TracedProcess, Calls]]) -> RenderableType:
    return table(
        ["WORKER", "RANK", "PID", "CALLS", "MEAN", "TOTAL", "LIBRARY", "FUNCTION"],
        (
            [
                *_identity(process),
                str(calls.count),
                seconds(calls.seconds / calls.timed if calls.timed else None),
                seconds(calls.seconds if calls.timed else None),
                calls.library,
                calls.function,
            ]
            for process, calls in sorted(rows, key=lambda row: -row[1].seconds)[: 2 * _ROWS_SHOWN]
        ),
        prose=True,
    )
