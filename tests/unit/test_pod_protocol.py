"""The formats of the pod protocol, and the copies of them that the launcher and the hook keep."""

import re
import runpy
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dev.local.pod import INJECT
from trainwarden.collector.progress import Line, Position, parse_line, read_lines
from trainwarden.protocol import layout, news, profiles, requests, saving, shared_files, stacks, waits
from trainwarden.protocol.commands import Command
from trainwarden.protocol.stacks import Activity, Frame, RankStack
from trainwarden.protocol.state import WorkerState
from trainwarden.protocol.waits import Collective, Entered, RankWait, WaitKind

HEADER = (INJECT / "launcher/launcher.h").read_text()


def test_the_launcher_agrees_with_the_protocol():
    defined = {name: value.strip('"') for name, value in re.findall(r"#define (\w+) (.+)", HEADER)}
    assert layout.DOORBELL.startswith(defined.pop("STATE_DIR"))
    known = vars(layout) | vars(stacks) | vars(shared_files) | vars(profiles) | vars(requests) | vars(saving)
    assert defined == {name: str(known[name]) for name in defined}

    fields = re.search(r"struct stats {\s+double (.+);", HEADER)[1].split(", ")
    assert tuple(fields) == shared_files.ProcessStats._fields[: len(fields)]
    assert f"enum role {{ {', '.join(role.name for role in shared_files.Role)}, ROLES }}" in HEADER
    lifecycle = re.search(r"struct lifecycle {.*\s+double (.+);", HEADER)[1].split(", ")
    slots = shared_files.ProcessStats._fields
    assert tuple(lifecycle) == slots[shared_files.LIFECYCLE_SLOT : slots.index("save_asked") + 1]
    assert f"enum parent_kind {{ {', '.join(each.name for each in shared_files.ParentKind)} }}" in HEADER
    dump = (INJECT / "launcher/dump.c").read_text()
    activities = re.search(r"char \*activity\(.*?\n}", dump, re.DOTALL)[0]
    assert set(re.findall(r'"(.+?)"', activities)) == set(Activity)


def test_the_hook_agrees_with_the_protocol():
    hook = runpy.run_path(INJECT / "hook/_trainwarden_hook/stats.py")
    fields = shared_files.ProcessStats._fields
    assert [hook[name.upper()] for name in fields] == list(range(len(fields)))
    assert 8 * len(fields) <= hook["TEXT_OFFSET"] == shared_files.TEXT_OFFSET
    assert hook["STATS_BYTES"] == shared_files.STATS_BYTES
    for prefix, kind in {
        "ROLE": shared_files.Role,
        "WAITING": shared_files.WaitingFor,
        "PHASE": shared_files.PhaseCode,
        "ENDING": shared_files.ExitKind,
        "PARENT_KIND": shared_files.ParentKind,
    }.items():
        assert [hook[f"{prefix}_{each.name}"] for each in kind] == list(kind)
    for name in (
        "STATS_DIR",
        "RANK_EXITS",
        "DOORBELL",
        "PROFILE_PREFIX",
        "PROGRESS_FILE",
        "NOTES_DIR",
        "FENCED",
    ):
        assert hook[name] == getattr(layout, name)
    source = (INJECT / "hook/_trainwarden_hook/threads.py").read_text()
    kinds = dict(re.findall(r'^([A-Z][A-Z_]+) = "(.+)"$', source, re.MULTILINE))
    assert kinds and kinds == {name: WaitKind[name] for name in kinds}
    source = (INJECT / "hook/_trainwarden_hook/notes.py").read_text()
    assert (
        dict(re.findall(r'^([A-Z][A-Z_]+) = "(.+)"$', source, re.MULTILINE))
        == saving.SavingReason.__members__
    )
    sources = "".join(path.read_text() for path in INJECT.glob("hook/*/saving/*.py"))
    variables = {value for name, value in (vars(layout) | vars(saving)).items() if name.endswith("_VARIABLE")}
    assert set(re.findall(r'"(TRAINWARDEN_\w+)"', sources)) - variables == {"TRAINWARDEN_WORKERS"}
    assert layout.SINGLE_PROCESS_VARIABLE in (INJECT / "hook/_trainwarden_hook/single_process.py").read_text()


def test_waits_travel_whole_and_lose_their_details_before_they_outgrow_a_reply():
    pending, entered = (
        (Collective("nccl:0", 5, "all_reduce", "9 x Float", 0, 8, 1),),
        (Entered("nccl:0", 5),) * 12,
    )
    wait = RankWait((0, 1), WaitKind.PEERS, "waiting", "x" * 200, 3.5, 0, pending, entered)
    assert WorkerState.decode(WorkerState(waits=(wait,) * 16).encode()).waits == (wait,) * 16
    crowd = WorkerState.decode(WorkerState(waits=(wait,) * 64).encode()).waits
    assert [(each.kind, each.seconds) for each in crowd] == [(WaitKind.PEERS, 3.5)] * 64
    assert WorkerState.decode(b'{"version": 1, "steps": 3, "waits": [{"place": "\\u001b"}]}') == WorkerState(
        steps=3
    )


def test_what_is_sent_is_what_is_read():
    state = WorkerState(pod_uid="u", attempt=2, exit_code=1, loss=-0.5, still=3.5, takes_commands=True)
    assert WorkerState.decode(state.encode()) == state
    assert Command.decode(Command(run=2, stop=1, grace=10, dump=3).encode() + " later=1") == Command(
        2, 1, 10, 3
    )
    assert news.decode(news.encode("0b1c-2d")) == "0b1c-2d"


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"[]",
        b'{"version": 2}',
        b'{"version": 1, "quiet": -1}',
        b'{"version": 1, "steps": "9"}',
        b"[" * 9999,
    ],
    ids=len,
)
def test_a_bad_state_is_refused(reply):
    with pytest.raises(ValueError):
        WorkerState.decode(reply)


@settings(derandomize=True, max_examples=200)
@given(st.binary(max_size=300))
def test_no_reader_raises_on_garbage(content):
    assert news.decode(content) is None
    assert waits.from_stats_file(b"wait\t" + content).wait.pending == ()
    assert shared_files.LauncherReport.decode(content) is None
    assert stacks.parse(stacks.PREFIX + content.decode("latin-1"), 1) == []
    assert all(0 < each.code < 256 for each in shared_files.decode_rank_exits(content))
    stats = shared_files.ProcessStats.decode(content)
    assert stats is None or stats.steps >= 0
    assert parse_line(b"{" + content) in (None, Line())


def test_stats_with_a_count_that_is_not_a_number_are_ignored():
    def packed(**values):
        return struct.pack(f"{len(shared_files.ProcessStats._fields)}d", *shared_files.ProcessStats(**values))

    assert shared_files.ProcessStats.decode(packed(steps=float("nan"))) is None
    assert shared_files.ProcessStats.decode(packed(steps=3, loss=float("-inf"))).steps == 3


LOG = """\
[trainwarden] dump 1: rank 0 (pid 9, parent 2) is in its own code
[trainwarden]   File "/old.py", line 1 in old
50%|#####| 5/10[trainwarden] dump 2: rank 1 (pid 10, parent 2) is waiting for data
[trainwarden]   File "/app/train.py", line 41 in step
a line of the user's in between
2026-01-01T00:00:00Z [trainwarden]   File "/app/train.py", line 60 in <module>
[trainwarden]   another thread:
[trainwarden]     File "/app/log.py", line 5 in flush
[trainwarden] dump 2: rank 0 (pid 9, parent 2) is stopped by a signal
[trainwarden] dump 2: supervisor (pid 2, parent 1) is in its own code
[trainwarden] dump 2: loader (pid 11, parent 10) is in its own code
[trainwarden]   File "/torch/fetch.py", line 52 in fetch
[trainwarden] dump 2: loader (pid 12, parent 10) is in its own code
[trainwarden]   File "/selectors.py", line 415 in select
[trainwarden] dump 2: end
"""


def test_a_dump_is_picked_out_of_a_busy_log():
    frames = (Frame("/app/train.py", 41, "step"), Frame("/app/train.py", 60, "<module>"))
    assert stacks.parse(LOG, 2) == [
        RankStack(0, 9, Activity.STOPPED, ()),
        RankStack(1, 10, Activity.WAITING_FOR_DATA, frames, (Frame("/torch/fetch.py", 52, "fetch"),)),
    ]
    assert stacks.parse(LOG, 3) == []
    assert [line for line in LOG.splitlines() if not stacks.is_trainwarden_line(line)] == [
        "a line of the user's in between"
    ]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('{"step": 10, "total": 500, "loss": 0.3, "own": [1]}', Line(10, 500, 0.3)),
        ('{"pause": "1h30m"}', Line(pause=5400)),
        ('{"pause": 90}', Line(pause=90)),
        ('{"pause": "999999999d"}', Line(pause=30 * 86400)),
        ('{"step": -1, "total": "many", "loss": true}', Line()),
        ('{"step": 1' + "0" * 400 + "}", Line()),
        ('{"pause": "soon"}', None),
        ('{"step": 1, "pause": "soon"}', Line(1)),
        ('{"step": 2, "pause": null}', Line(2)),
        ("step 10", None),
        ("[1]", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_progress_line(text, line):
    assert parse_line(text.encode()) == line


def test_the_progress_file_may_be_written_in_pieces_or_rewritten(tmp_path):
    path, position = tmp_path / "progress", Position()

    def steps_after(text, mode="a"):
        nonlocal position
        with path.open(mode) as file:
            file.write(text)
        lines, position = read_lines(path, position)
        return [line.step for line in lines]

    assert steps_after('{"step": 1}\n{"st') == [1]
    assert steps_after("") == []
    assert steps_after('ep": 2}\n{"step": 3}') == [2, 3]
    assert steps_after("\n") == []
    assert steps_after('{"step": 4}\n', "w") == [4]
    assert steps_after('{"step": 10}\n', "w") == [10]
