"""Every new piece of a log is seen once, whatever the timestamps do."""

import asyncio
import random

import pytest

from trainwarden.api.cluster import Meta, Pod
from trainwarden.clients.logs import PIECE_BYTES, read_new_lines
from trainwarden.controllers.job.log_watch import LogWatch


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
        return asyncio.create_task(LogWatch(pattern).look(source, pods, 1, reused_pods=False))

    noise, letters = Log(), random.Random(0)
    for _ in range(200):
        noise.write(31, "".join(letters.choices("ab", k=2000)) + "\n")
    costly = look("a[ab]{900}c|b[ab]{900}d|a.{600}e", noise)
    await asyncio.sleep(0)
    assert not costly.done()  # it has begun, and the event loop goes on
    assert (await look("old", log)).matched
    assert "too costly" in (await costly).unreadable
