"""Costly steps take turns with pauses between them, and cheap ones never wait."""

from types import SimpleNamespace

import pytest

from trainwarden.runtime import pacing


async def test_only_costly_steps_pause_and_their_pauses_add_up(monkeypatch):
    async def sleep(seconds):
        pauses.append(seconds)

    clock, pauses, pacer = SimpleNamespace(cpu=0), [], pacing.Pacer()
    monkeypatch.setattr(pacing, "time", SimpleNamespace(thread_time=lambda: clock.cpu, monotonic=lambda: 100))
    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(sleep=sleep))
    for seconds in (0.001, 0.1, 0.001, 0.2):
        async with pacer.step():
            clock.cpu += seconds
    assert pauses == pytest.approx([0.3, 0.9])
