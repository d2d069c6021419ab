"""The collector's judgement, second by second on a fake clock."""

import dataclasses

import pytest

from trainwarden.collector.attempt import Attempt, Memory
from trainwarden.collector.progress import Line
from trainwarden.collector.sample import Sample
from trainwarden.protocol.records import Ending, LauncherReport, ProcessUse, RankExit, Record, Role, Waiting

RANK, OTHER = 10, 11


class Pod:
    """One rank that has just taken its 25th step, and one other process."""

    def __init__(self):
        self.now = 100.0
        self.attempt = Attempt(Memory(attempt=1, began_at=90), "uid", self.now)
        self.records = {RANK: Record(role=Role.RANK, is_attached=1, first_step_at=95)}
        self.use = dict.fromkeys((RANK, OTHER), ProcessUse(False, 0, 0))
        self.launcher = LauncherReport(1, True, RANK, None, False, 0, 0, 90, 0, 0, 0, {})
        self.step(25)

    def set(self, pid=RANK, **values):
        self.records[pid] = self.records.get(pid, Record())._replace(**values)

    def step(self, count=1):
        then = self.now + 1
        self.set(steps=self.records[RANK].steps + count, stepped_at=then, progressed_at=then, moved_at=then)
        return self.wait(1)

    def wait(self, seconds, *, pid=RANK, cpu=0, io=0, hook_answers=True, **sample):
        for _ in range(seconds):
            self.now += 1
            self.use[pid] = ProcessUse(False, self.use[pid].cpu_seconds + cpu, self.use[pid].io_bytes + io)
            if hook_answers:
                self.set(sampled_at=self.now)
            launcher = dataclasses.replace(self.launcher, written_at=self.now, processes=dict(self.use))
            state = self.attempt.observe(Sample(self.now, launcher, dict(self.records), **sample))
        return state


@pytest.fixture
def pod():
    return Pod()


def test_a_hang_is_still_for_as_long_as_it_is_quiet(pod):
    state = pod.wait(30, cpu=0.01, io=500, network_bytes=500)
    assert (state.steps, state.quiet, state.still, state.first_step_age, state.age) == (25, 30, 30, 36, 41)


@pytest.mark.parametrize(
    "work",
    [{"cpu": 0.1}, {"pid": OTHER, "cpu": 0.1}, {"pid": OTHER, "io": 100_000}, {"network_bytes": 10_000}],
    ids=str,
)
def test_computing_or_moving_data_anywhere_is_not_still(pod, work):
    state = pod.wait(30, **work)
    assert (state.quiet, state.still) == (30, 0)


def test_a_rank_that_spins_in_a_collective_is_still_unless_that_is_old_news(pod):
    pod.set(waiting=Waiting.FOR_RANKS)
    assert pod.wait(10, cpu=1).still == 10
    assert pod.wait(10, cpu=1, hook_answers=False).still == 0


def test_a_loggers_bursts_do_not_hide_a_hang(pod):
    for _ in range(4):
        pod.wait(14)
        state = pod.wait(1, pid=OTHER, cpu=0.2, network_bytes=20_000)
    assert state.still == 60


def test_one_moving_rank_is_enough_but_a_helper_is_not(pod):
    pod.set(OTHER, role=Role.HELPER, moved_at=pod.now + 10)
    assert pod.wait(10).still == 10
    pod.set(OTHER, role=Role.RANK, moved_at=pod.now + 1)
    assert pod.wait(1).still == 0


def test_without_stacks_there_is_no_verdict(pod):
    pod.set(OTHER, role=Role.SUPERVISOR)
    del pod.use[RANK]
    assert pod.wait(10, pid=OTHER).still is None


def test_the_longest_pause_is_one_that_ended_in_progress(pod):
    assert pod.wait(40).longest_pause == 0
    assert pod.step().longest_pause == 40
    pod.wait(5)
    assert pod.step().longest_pause == 40


def test_start_up_is_no_pause():
    attempt = Attempt(Memory(), "uid", 1)
    for now in range(2, 60):
        attempt.observe(Sample(now))
    state = attempt.observe(Sample(60, lines=[Line(step=1)]))
    assert (state.steps, state.longest_pause, state.first_step_age) == (1, 0, 0)


def test_time_that_was_not_observed_is_not_quiet(pod):
    pod.wait(3)
    pod.now += 3600
    state = pod.wait(2)
    assert (state.quiet, state.still) == (4, 1)


def test_a_declared_pause_is_progress_until_it_runs_out(pod):
    pod.wait(1, lines=[Line(pause=60)])
    state = pod.wait(50)
    assert (state.quiet, state.pause_left, state.steps) == (0, 10, 25)
    assert pod.wait(30).quiet == 21


@pytest.mark.parametrize(
    "resume",
    [
        Pod.step,
        lambda pod: pod.set(steps=0, loop_steps=9) or pod.step(0),
        lambda pod: pod.wait(1, lines=[Line(step=26)]),
    ],
)
def test_a_declared_pause_ends_when_training_goes_on(pod, resume):
    pod.wait(1, lines=[Line(pause=3600)])
    assert pod.step().pause_left == 3599  # a rank that was still finishing its step
    pod.wait(20)
    resume(pod)
    state = pod.wait(10)
    assert (state.quiet, state.pause_left, state.longest_pause) == (10, 0, 0)


def test_the_programs_own_numbers_win_over_the_hooks(pod):
    pod.set(loss_readings=1, loss=9)
    assert (pod.wait(1).step, pod.wait(1).loss) == (25, 9)
    pod.wait(1, lines=[Line(step=1025, total=2000, loss=0.5)])
    state = pod.step()
    assert (state.steps, state.step, state.total_steps, state.loss) == (26, 1025, 2000, 0.5)


def test_the_rank_that_began_to_fail_first_is_the_cause_and_one_that_lost_its_peer_never(pod):
    exits = [RankExit(OTHER, 1, 100.5, pod.launcher.child), RankExit(RANK, 2, 101, pod.launcher.child)]
    pod.set(ended_at=100)
    state = pod.wait(1, rank_exits=exits)
    assert (state.rank_exit_code, state.exit_age) == (2, 2)
    pod.set(OTHER, ended_at=99, ending=Ending.LOST_PEER)
    assert pod.wait(1, rank_exits=exits).rank_exit_code == 2


def test_a_silent_launcher_takes_no_commands(pod):
    stale = dataclasses.replace(pod.launcher, written_at=pod.now - 60)
    state = pod.attempt.observe(Sample(pod.now + 1, stale, pod.records))
    assert (state.takes_commands, state.still) == (False, None)


def test_work_after_a_finished_tqdm_bar_is_quiet_only_if_it_stands_still(pod):
    pod.attempt = Attempt(Memory(attempt=1, began_at=90), "uid", pod.now)
    pod.records = {RANK: Record(loop_steps=50, open_loops=1, progressed_at=pod.now)}
    assert pod.wait(10, cpu=1).quiet == 10
    pod.set(open_loops=0)
    assert pod.wait(10, cpu=1).quiet == 0
    assert pod.wait(10).quiet == 10


def test_a_ranks_failure_that_a_script_lives_through_is_no_crash(pod):
    exits = [RankExit(OTHER, 3, 100, supervisor=50)]
    state = pod.wait(100, rank_exits=exits)
    assert (state.rank_exit_code, state.exit_age) == (None, None)
    pod.launcher = dataclasses.replace(pod.launcher, exit_code=1, exited_at=pod.now)
    assert pod.wait(1, rank_exits=exits).rank_exit_code is None
    exits.append(RankExit(OTHER + 1, 4, pod.now - 5, supervisor=51))
    assert pod.wait(1, rank_exits=exits).rank_exit_code == 4
