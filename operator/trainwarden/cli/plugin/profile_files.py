"""Profiles in the formats that viewers open. Samples are summed, so neither is a timeline."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from trainwarden.api.base import Json
from trainwarden.protocol.profiles import Profile
from trainwarden.protocol.stacks import Frame

_Weighted = tuple[tuple[Frame, ...], float]
Graph = Sequence[_Weighted]  # stacks, outermost frame first, with their seconds


def python_graph(profile: Profile) -> Graph:
    """Each stack has its phase as the root frame."""
    return [((Frame("", 0, f"[{each.phase}]"), *each.frames), each.seconds) for each in profile.stacks]


def _sorted(stacks: Graph) -> list[_Weighted]:
    """So that common prefixes are adjacent."""
    return sorted(stacks, key=lambda stack: [(each.file, each.line, each.function) for each in stack[0]])


def speedscope(title: str, graphs: Mapping[str, Graph]) -> Json:
    numbers: dict[Frame, int] = {}
    sampled = []
    for name, graph in graphs.items():
        stacks = _sorted(graph)
        sampled.append(
            {
                "type": "sampled",
                "name": name,
                "unit": "seconds",
                "startValue": 0,
                "endValue": sum(seconds for _, seconds in stacks),
                "samples": [[numbers.setdefault(each, len(numbers)) for each in path] for path, _ in stacks],
                "weights": [seconds for _, seconds in stacks],
            }
        )
    return {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": title,
        "exporter": "trainwarden",
        "shared": {"frames": [{"name": frame.function, **_location(frame)} for frame in numbers]},
        "profiles": sampled,
    }


def perfetto(title: str, graphs: Mapping[str, Graph]) -> Json:
    """Chrome's trace events: a flame graph for each process."""
    events: list[Json] = []
    for number, (name, graph) in enumerate(graphs.items(), start=1):
        track = {"pid": number, "tid": number}
        events.append({"ph": "M", "name": "process_name", "args": {"name": f"{title} {name}"}, **track})
        events += [{**each, **track} for each in _slices(_sorted(graph), depth=0, start=0)]
    return {"traceEvents": events}


def _slices(stacks: Sequence[_Weighted], depth: int, start: int) -> Iterator[Json]:
    for head, members in groupby(stacks, key=lambda stack: stack[0][depth : depth + 1]):
        below = list(members)
        microseconds = sum(round(seconds * 1e6) for _, seconds in below)
        for frame in head:
            yield {
                "ph": "X",
                "name": frame.function,
                "ts": start,
                "dur": microseconds,
                "args": _location(frame),
            }
            yield from _slices(below, depth + 1, start)
        start += microseconds


def _location(frame: Frame) -> Json:
    return {"file": frame.file, "line": frame.line} if frame.file else {}


FORMATS = {"speedscope": speedscope, "perfetto": perfetto}
