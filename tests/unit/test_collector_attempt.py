"""The collector's judgement, second by second on a fake clock."""

import dataclasses

import pytest

from trainwarden.collector.attempt import AttemptCounters, AttemptTracker
from trainwarden.collector.checkpoints import Change
from trainwarden.collector.progress import Line
from trainwarden.collector.sample import Sample
from trainwarden.protocol.shared_files import (
    ExitKind,
    LauncherReport,
    ProcessStats,
    ProcessUsage,
    RankExit,
    Role,
)
from trainwarden.protocol.state import Hook
from trainwarden.protocol.waits import HookReport, RankWait, WaitKind

RANK, OTHER = 10, 11


class Pod:
    """One rank that has just taken its 25th step, and one other process."""

    def __init__(self):
        self.now = 100.0
        self.attempt = AttemptTracker(AttemptCounters(attempt=1, began_at=90), "uid", self.now)
        self.stats = {RANK: ProcessStats(role=Role.RANK, rank=0, is_attached=1, first_step_at=95)}
        self.kinds = {RANK: WaitKind.OWN_JOB}
        self.use = dict.fromkeys((RANK, OTHER), ProcessUsage(False, 0, 0))
        self.launcher = LauncherReport(1, True, RANK, None, False, 0, 0, 90, 0, 0, 0, {})
        self.step(25)

    def set(self, pid=RANK, **values):
        self.stats[pid] = self.stats.get(pid, ProcessStats())._replace(**values)

    def step(self, count=1):
        then = self.now + 1
        self.set(steps=self.stats[RANK].steps + count, stepped_at=then, progressed_at=then, moved_at=then)
        return self.wait(1)

    def wait(self, seconds, *, pid=RANK, cpu=0, io=0, hook_answers=True, **sample):
        for _ in range(seconds):
            self.now += 1
            use = self.use[pid]
            self.use[pid] = use._replace(
                cpu_seconds=use.cpu_seconds + cpu, written_bytes=use.written_bytes + io
            )
            for each in self.stats if hook_answers else ():
                self.set(each, sampled_at=self.now)
            reports = {each: HookReport(RankWait(kind=kind), 0) for each, kind in self.kinds.items()}
            launcher = dataclasses.replace(self.launcher, written_at=self.now, processes=dict(self.use))
            state = self.attempt.observe(Sample(self.now, launcher, dict(self.stats), reports, **sample))
        return state


@pytest.fixture
def pod():
    return Pod()


def test_a_hang_is_still_for_as_long_as_it_is_quiet_whatever_else_goes_on(pod):
    state = pod.wait(30, cpu=1, io=500_000)
    assert (state.steps, state.quiet, state.still, state.first_step_age, state.age) == (25, 30, 30, 36, 41)
    assert [(wait.ranks, wait.kind, wait.seconds) for wait in state.waits] == [((0,), WaitKind.OWN_JOB, 30)]


def test_a_job_that_steps_sends_no_waits(pod):
    assert pod.step().waits == ()


def test_one_rank_that_can_go_on_is_enough_but_a_helper_is_not(pod):
    pod.kinds[OTHER] = WaitKind.COMPUTING
    pod.set(OTHER, role=Role.HELPER)
    assert pod.wait(10).still == 10
    pod.set(OTHER, role=Role.RANK)
    assert pod.wait(1).still == 0


@pytest.mark.parametrize(
    ("is_blocked", "cpu", "kind"),
    [(True, 0, WaitKind.HOLDING_GIL), (True, 1, WaitKind.UNKNOWN), (False, 0, WaitKind.UNKNOWN)],
)
def test_a_call_that_holds_the_gil_is_stuck_only_if_the_kernel_says_so(pod, is_blocked, cpu, kind):
    pod.use[RANK] = pod.use[RANK]._replace(is_blocked_for_good=is_blocked)
    assert pod.wait(10, cpu=cpu, hook_answers=False).waits[0].kind == kind


@pytest.mark.parametrize(
    ("loader", "kind"), [(WaitKind.OUTSIDE, WaitKind.OUTSIDE), (WaitKind.OWN_JOB, WaitKind.DATA)]
)
def test_a_rank_that_waits_for_data_is_judged_by_its_loaders(pod, loader, kind):
    pod.kinds = {RANK: WaitKind.DATA, OTHER: loader}
    assert pod.wait(3).waits[0].kind == WaitKind.UNKNOWN
    pod.set(OTHER, role=Role.LOADER, parent=RANK)
    assert pod.wait(3).waits[0].kind == kind


def test_a_rank_that_has_ended_is_remembered_until_another_run_begins(pod):
    pod.set(OTHER, role=Role.RANK, rank=1)
    pod.wait(1)
    del pod.use[OTHER], pod.stats[OTHER]
    assert [(wait.ranks, wait.kind) for wait in pod.wait(30).waits][1:] == [((1,), WaitKind.ENDED)]
    pod.stats, pod.use = {99: pod.stats[RANK]}, {99: pod.use[RANK]}
    assert [wait.ranks for wait in pod.wait(1, pid=99).waits] == [(0,)]


@pytest.mark.parametrize(
    ("kind", "written", "is_text", "counts"),
    [
        (WaitKind.SAVING, 10**6, False, True),
        (WaitKind.COMPUTING, 10**6, True, True),
        (WaitKind.COMPUTING, 100, False, False),
        (WaitKind.OUTSIDE, 10**6, True, False),
        (WaitKind.OWN_JOB, 10**6, False, False),
    ],
    ids=["a checkpoint", "output", "another job's", "a thread's log", "beside a hang"],
)
def test_a_write_to_the_checkpoint_volume_is_progress_if_a_rank_at_work_made_it(
    pod, kind, written, is_text, counts
):
    pod.kinds[RANK] = kind
    pod.wait(30)
    if kind is WaitKind.COMPUTING:
        pod.set(moved_at=pod.now)
    state = pod.wait(1, io=written, changes=[Change(pod.now, pod.now + 1, 10**6, is_text)])
    assert (state.quiet, state.checkpoint_age) == ((0, 0) if counts else (31, None))


def test_a_python_without_the_hook_is_noticed(pod):
    assert pod.wait(1).hook == Hook.ATTACHED
    pod.stats, pod.use[RANK] = {}, pod.use[RANK]._replace(is_python=True)
    assert (pod.wait(1).hook, pod.wait(5).hook) == (Hook.ATTACHED, Hook.NOT_LOADED)


def test_the_frameworks_step_and_total_win_over_the_count(pod):
    pod.set(step_readings=1, step=830, total_steps=3000)
    state = pod.wait(1)
    assert (state.steps, state.step, state.total_steps) == (25, 830, 3000)


def test_without_stacks_there_is_no_verdict(pod):
    pod.set(OTHER, role=Role.SUPERVISOR)
    pod.set(role=Role.SUPERVISOR)
    pod.attempt.counters.ranks.clear()
    assert pod.wait(10).still is None


def test_the_longest_pause_is_one_that_ended_in_progress(pod):
    assert pod.wait(40).longest_pause == 0
    assert pod.step().longest_pause == 40
    pod.wait(5)
    assert pod.step().longest_pause == 40


def test_start_up_is_no_pause():
    attempt = AttemptTracker(AttemptCounters(), "uid", 1)
    for now in range(2, 60):
        attempt.observe(Sample(now))
    state = attempt.observe(Sample(60, lines=[Line(step=1)]))
    assert (state.steps, state.longest_pause, state.first_step_age) == (1, 0, 0)


def test_time_that_was_not_observed_is_not_quiet(pod):
    pod.wait(3)
    pod.now += 3600
    state = pod.wait(2)
    assert (state.quiet, state.still, state.unobserved) == (4, 1, 3601)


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
    pod.set(OTHER, ended_at=99, ending=ExitKind.LOST_PEER)
    assert pod.wait(1, rank_exits=exits).rank_exit_code == 2


def test_a_silent_launcher_takes_no_commands(pod):
    stale = dataclasses.replace(pod.launcher, written_at=pod.now - 60)
    state = pod.attempt.observe(Sample(pod.now + 1, stale, pod.stats))
    assert (state.takes_commands, state.still) == (False, None)


def test_work_after_a_finished_tqdm_bar_is_quiet_only_if_it_stands_still(pod):
    pod.attempt = AttemptTracker(AttemptCounters(attempt=1, began_at=90), "uid", pod.now)
    pod.stats = {RANK: ProcessStats(loop_steps=50, open_loops=1, progressed_at=pod.now)}
    pod.kinds[RANK] = WaitKind.COMPUTING
    assert pod.wait(10).quiet == 10
    pod.set(open_loops=0)
    assert pod.wait(10).quiet == 0
    pod.kinds[RANK] = WaitKind.OWN_JOB
    assert pod.wait(11).quiet == 10


def test_a_ranks_failure_that_a_script_lives_through_is_no_crash(pod):
    exits = [RankExit(OTHER, 3, 100, supervisor=50)]
    state = pod.wait(100, rank_exits=exits)
    assert (state.rank_exit_code, state.exit_age) == (None, None)
    pod.launcher = dataclasses.replace(pod.launcher, exit_code=1, exited_at=pod.now)
    assert pod.wait(1, rank_exits=exits).rank_exit_code is None
    exits.append(RankExit(OTHER + 1, 4, pod.now - 5, supervisor=51))
    assert pod.wait(1, rank_exits=exits).rank_exit_code == 4
