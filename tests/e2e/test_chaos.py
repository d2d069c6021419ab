"""The short form of `make chaos`: the faults that pass quickly, and a leader that thaws after a takeover."""

from dev.chaos.run import run

FAULTS = [
    "lose a reply",
    "reply 409",
    "rotate the token",
    "reply 429",
    "cut the watches",
    "reply 500",
    "kill a collector",
    "stop Prometheus",
    "delete during a gap",
    "kill a pod",
    "freeze the leader",
]


def test_faults_lose_nothing(api, cluster, operator, prometheus):
    report = run(cluster, api, prometheus, seed=2, faults=FAULTS)
    assert report.violations == []
    assert report.endings
