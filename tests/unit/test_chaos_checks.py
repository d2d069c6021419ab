"""The checks that decide whether a chaos run passed."""

from dev.chaos.queue_checks import JobState, Sample, Shape, queue_jumps, splits, wrong_preemptions
from dev.chaos.workload import losses, miscounts, overlaps


def entry(attempt, reason, charged=False):
    return {"attempt": attempt, "reason": reason, "charged": charged}


def test_only_peers_may_run_at_once():
    assert list(overlaps([(1, 0, 0, 5), (1, 1, 1, 6), (2, 0, 7, 9)])) == []
    assert list(overlaps([(1, 1, 0, 8), (2, 0, 7, 9)])) == ["ran attempts 1 and 2 at once for 1.0 s"]
    assert list(overlaps([(1, 0, 0, 8), (1, 0, 6, 9)])) == ["ran attempts 1 and 1 at once for 2.0 s"]


def test_every_restart_must_be_justified_and_counted_once():
    def judged(*history, restarts=1):
        status = {"phase": "Succeeded", "attempt": 3, "restarts": restarts, "history": list(history)}
        return " ".join(miscounts(status, {1}, "Crashed"))

    crash = entry(1, "Crashed", charged=True)
    assert judged(crash, entry(2, "Disrupted")) == ""
    assert "counts 2 restarts for 1" in judged(crash, entry(2, "Disrupted"), restarts=2)
    assert "history of [1, 1]" in judged(crash, crash, restarts=2)
    assert "wrongly restarted" in judged(crash, entry(2, "Crashed", charged=True), restarts=2)
    assert "wrongly restarted" in judged(crash, entry(2, "Stalled"))


def test_no_attempt_may_begin_before_the_last_save():
    assert list(losses("resumed 0\nsaved 5\nsaved 7\nresumed 7\nsaved 10\n")) == []
    assert list(losses("saved 5\nsaved 7\nresumed 5\n")) == [
        "resumed at step 5, though step 7 had been saved"
    ]


def test_two_jobs_may_not_keep_part_of_their_gpus_each():
    def judged(*seconds, vendor="CUDA", whole_at=None):
        part, whole = JobState(0, bound=1, unbound=1), JobState(0, bound=2)
        samples = [Sample(at, {"a": part, "b": whole if at == whole_at else part}) for at in seconds]
        return list(splits(samples, {"a": Shape("CUDA", 2, 16), "b": Shape(vendor, 2, 16)}))

    assert judged(0, 20, 40, 60) == ["a and b each held part of their GPUs for over 30 s"]
    assert judged(0, 20, 40, 60, whole_at=20) == judged(0, 40, vendor="ROCm") == []


def test_no_job_may_take_the_gpus_of_one_that_waits_ahead_of_it():
    def jumps(older, reasons=("InsufficientGPUs",) * 3):
        younger = [JobState(2), JobState(2, placements=1, unbound=2), JobState(2, placements=1, bound=2)]
        samples = [
            Sample(at, {"older": JobState(1, reason), "younger": state})
            for at, (reason, state) in enumerate(zip(reasons, younger, strict=True))
        ]
        return len(list(queue_jumps(samples, {"older": older, "younger": Shape("CUDA", 2, 8)})))

    assert jumps(Shape("CUDA", 1, 16)) == jumps(Shape("CUDA", 2, 4, priority=1)) == 1
    assert jumps(Shape("CUDA", 1, 16, priority=-1)) == jumps(Shape("ROCm", 1, 16)) == 0
    assert jumps(Shape("CUDA", 1, 16), ["BackOff", "InsufficientGPUs", "InsufficientGPUs"]) == 0


def test_only_a_higher_priority_may_preempt_and_only_once():
    def judged(preemptor, times=1):
        history = [{"reason": "Preempted", "message": "Preempted by TrainingJob b-1."}] * times
        statuses = {"a": {"history": history}, "b-1": {"placements": 1}}
        return " ".join(wrong_preemptions(statuses, {"a": Shape("CUDA", 1, 8), "b-1": preemptor}))

    assert judged(Shape("CUDA", 1, 8, priority=1)) == ""
    assert "was preempted by b-1" in judged(Shape("CUDA", 1, 8))
    assert "was preempted by b-1" in judged(Shape("CUDA", 1, 8, priority=1, may_preempt=False))
    assert "2 times for 1 Jobs" in judged(Shape("CUDA", 1, 8, priority=1), times=2)
