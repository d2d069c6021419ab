"""Every new piece of a log is seen once, whatever the timestamps do."""

import asyncio
import random
from dataclasses import replace

import pytest

from tests.unit.job.world import World
from trainwarden.api.meta import Meta
from trainwarden.clients.logs import PIECE_BYTES, read_new_lines
from trainwarden.controllers.job.log_watch import LogWatch
from trainwarden.decisions.job.log_progress import LogProgress, after_guesses, usual_lines
from trainwarden.model.cluster import Pod


class Log:
    """Answers as the kubelet does: it filters by whole seconds, and stamps only the start of a line."""

    def __init__(self):
        self.chunks, self.cursor = [], None

    def write(self, second, text):
        self.chunks.append((f"2030-01-01T00:00:{second:02}.{len(self.chunks):09}Z", text))

    async def raw_request(self, method, path, query, **_):
        chunks = self.chunks[-int(query["tailLines"]) :] if "tailLines" in query else self.chunks
        text = ""
        for time, chunk in chunks:
            if time[:19] >= query.get("sinceTime", "")[:19]:
                text += chunk if text and not text.endswith("\n") else f"{time} {chunk}"
        return text.encode()[: int(query["limitBytes"])]

    async def news(self):
        new = await read_new_lines(self, Meta("pod", "team"), self.cursor)
        self.cursor = new.cursor
        return new.lines, new.complete


@pytest.fixture
async def log():
    log = Log()
    log.write(30, "old\n")
    assert await log.news() == (["old"], False)
    return log


async def test_lines_of_the_same_second_are_told_apart(log):
    log.write(30, "a\n")
    log.write(31, "b\n")
    assert [await log.news(), await log.news()] == [(["b", "a"], True), ([], True)]


async def test_a_progress_bar_that_never_ends_its_line(log):
    for step in (1, 2):
        log.write(30 + step, f"\rstep {step}")
        assert await log.news() == ([f"step {step}"], True)
    assert await log.news() == ([], True)


async def test_a_clock_that_steps_back(log):
    log.write(10, "a\n")
    assert [await log.news(), await log.news()] == [(["a"], False), ([], True)]


async def test_a_flood_gives_its_end_and_says_that_some_is_missing(log):
    for _ in range(PIECE_BYTES // 100):
        log.write(31, "x" * 100 + "\n")
    log.write(32, "last\n")
    lines, complete = await log.news()
    assert (lines[0], complete) == ("last", False)


async def test_a_costly_pattern_gives_up_says_so_and_holds_up_no_other_job(log):
    def look(pattern, source):
        pods = [Pod(Meta("pod", "team"))]
        return asyncio.create_task(LogWatch(pattern, 1).read(source, pods, reused_pods=False))

    noise, letters = Log(), random.Random(0)
    for _ in range(200):
        noise.write(31, "".join(letters.choices("ab", k=2000)) + "\n")
    costly = look("a[ab]{900}c|b[ab]{900}d|a.{600}e", noise)
    await asyncio.sleep(0)
    assert not costly.done()  # it has begun, and the event loop goes on
    assert (await look("old", log)).matched
    assert "too costly" in (await costly).unreadable


def guessed(*lines):
    return after_guesses(LogProgress(0, is_guess=True), usual_lines(reversed(lines)), 7)


@pytest.mark.parametrize(
    ("line", "total", "loss"),
    [
        ("iter {}: loss 2.5000, time 31.2ms", None, 2.5),
        ("Step {}/500 | loss=0.25", 500, 0.25),
        ("{{'step': {}, 'loss': 1e-03}}", None, 0.001),
        (" 6%|#   | {}/500 [00:03<00:47, 9.91it/s, loss=0.5]", 500, 0.5),
    ],
)
def test_the_usual_lines_are_progress_once_three_have_risen(line, total, loss):
    assert not guessed(line.format(10), line.format(20)).matched
    read = guessed(*(line.format(step) for step in (10, 20, 30)))
    assert (read.matched, read.step, read.total_steps, read.loss) == (True, 30, total, loss)
    assert after_guesses(read, usual_lines([line.format(30)]), 99) == read


def test_lines_that_only_mention_a_step_are_not():
    assert not guessed("step 3", "step 2", "step 1").matched
    assert not guessed(*(f"{n}/9 [00:01<00:09, 2.1MB/s]" for n in range(5))).matched
    assert not guessed(*(f"timestep {n}, max_steps={n}" for n in range(5))).matched


def test_what_follows_the_last_step_of_a_guess_is_not_judged():
    for last, reasons in ((3, ["Stalled"]), (9, [])):
        world = World().settle()
        world.log = replace(guessed("step 1/9", "step 2/9", f"step {last}/9"), quiet_since=world.now)
        assert world.settle().status.current.reads_log
        assert world.hang(3600).reasons == reasons
