"""The checks that decide whether a chaos run passed."""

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
