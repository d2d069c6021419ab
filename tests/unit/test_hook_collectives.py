"""What the hook makes of NCCL's flight recorder, here a stand-in on a fake clock."""

import json
import pickle
import random
import sys
from types import SimpleNamespace

import pytest

from trainwarden.inject.hook._trainwarden_hook import collectives, flight_recorder, stats

STEP_SECONDS, WATCHDOG_SECONDS = 0.3137, 0.1


class Rank:
    """Each step has one collective, which is launched, starts and ends at these shares of the step."""

    def __init__(self, monkeypatch, launched, started, ended, is_timed=False):
        self.now, self.dumps = 100.0, []
        self.moments, self.is_timed = (launched, started, ended), is_timed
        c10d = SimpleNamespace(_dump_nccl_trace_json=self.summary, _dump_nccl_trace=self.dump)
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(_C=SimpleNamespace(_distributed_c10d=c10d)))
        monkeypatch.setattr(flight_recorder, "distributed", lambda: True)
        monkeypatch.setattr(stats, "values", [0.0] * 64)
        monkeypatch.setattr(collectives, "monotonic", lambda: self.now)
        monkeypatch.setattr(collectives, "time_ns", lambda: int(self.now * 1e9))
        monkeypatch.setattr(collectives, "thread_time", lambda: 0)

    def numbers(self):
        looked_at = self.now - self.now % WATCHDOG_SECONDS
        times = (self.now, looked_at, looked_at)
        return [int(time / STEP_SECONDS - moment) for time, moment in zip(times, self.moments, strict=True)]

    def summary(self, *_):
        enqueued, started, completed = self.numbers()
        numbers = {"enqueued": enqueued, "started": started if self.is_timed else -1, "completed": completed}
        return json.dumps(
            {"pg_status": {"0": {f"last_{key}_collective": str(n) for key, n in numbers.items()}}}
        )

    def dump(self, *_):
        enqueued, _, completed = self.numbers()
        self.dumps.append((self.now // 2 * 2, enqueued - completed))
        entry = {"pg_id": 0, "collective_seq_id": 9, "time_created_ns": int(self.now * 1e9)}
        entry |= {"input_sizes": [[10]], "output_sizes": [[8, 10]]}
        entry |= {"input_dtypes": ["BFloat16"], "output_dtypes": ["BFloat16"]}
        setup = {**entry, "collective_seq_id": 1, "time_created_ns": 0, "output_sizes": [[10**9]]}
        return pickle.dumps({"entries": [setup, entry, entry]})  # the last two are coalesced

    def share(self, seconds=900):
        meter, delays, end = collectives.CollectiveMeter(), random.Random(0), self.now + seconds
        while (due := self.now + delays.uniform(0.1, 0.2)) < end:
            meter.sample()
            if meter.settles_at:
                self.now = meter.settles_at
                meter.settle()
            self.now = due
        return stats.values[stats.COLLECTIVE_SECONDS] / stats.values[stats.COLLECTIVE_SAMPLED_SECONDS]


@pytest.mark.parametrize(
    ("moments", "is_timed", "share"),
    [((0.2, 0.7, 0.9), False, 0.7), ((0.7, 0.7, 0.9), False, 0.2), ((0.2, 0.7, 0.9), True, 0.2)],
    ids=["from the launch", "a late host", "from the start on the GPU"],
)
def test_the_watchdogs_delay_is_not_counted(monkeypatch, moments, is_timed, share):
    assert Rank(monkeypatch, *moments, is_timed).share() == pytest.approx(share, abs=0.03)
    assert stats.values[stats.ARE_COLLECTIVES_TIMED] == is_timed


def test_sizes_are_read_at_set_times_and_only_while_no_collective_is_unfinished(monkeypatch):
    rank = Rank(monkeypatch, 0.5, 0.7, 0.9)
    rank.share(seconds=600)
    assert rank.dumps == [(110, 0), (300, 0), (600, 0)]
    assert stats.values[stats.COLLECTIVE_SIZE] == 2 * 80 * 2


@pytest.mark.parametrize(("launched", "is_capturing"), [(-1, False), (0.5, True)])
def test_a_gpu_that_is_always_behind_or_captures_a_graph_is_left_alone(monkeypatch, launched, is_capturing):
    rank = Rank(monkeypatch, launched, 0.7, 0.9)
    monkeypatch.setattr(flight_recorder, "is_capturing", is_capturing)
    assert rank.share(seconds=180) > 0.3 and not rank.dumps


@pytest.mark.parametrize("summary", ["{}", "[", '{"pg_status": {"0": {}}}'])
def test_a_recorder_of_another_format_gives_nothing(monkeypatch, summary):
    Rank(monkeypatch, 0, 0, 0)
    sys.modules["torch"]._C._distributed_c10d._dump_nccl_trace_json = lambda *_: summary
    collectives.CollectiveMeter().sample()
    assert not any(stats.values)
