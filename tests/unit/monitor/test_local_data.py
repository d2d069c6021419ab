"""Which pods wait to be added to their node's local-data annotation."""

from dataclasses import replace

import pytest

from tests.support.monitor.pools import WEBHOOK
from tests.support.monitor.records import node_of, pod_of, spec_of
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.local_data import LocalDataTracker

WRITER = pod_of("writer", "a", host_paths=(("out", "/mnt/results"),))
POOL = {"nodeSelector": {"pool": "gpus"}, "pool": WEBHOOK}


def tracker_of(pods=(), **spec):
    tracker = LocalDataTracker(Context(None, "", nodes={("", "a"): node_of("a")}, pods=pods))
    tracker.configure(spec_of(**spec))
    return tracker


@pytest.mark.parametrize(
    ("spec", "is_tracked"),
    [
        (POOL, True),
        ({}, False),
        ({**POOL, "nodeSelector": {"pool": "other"}}, False),
        ({**POOL, "pool": {"autoscaler": {}}}, False),
    ],
)
def test_only_a_pool_that_may_turn_the_node_off_tracks_its_pods(spec, is_tracked):
    assert bool(tracker_of([WRITER], **spec).pending) == is_tracked


def test_a_pod_that_is_gone_outlasts_an_edit_of_the_monitor():
    tracker = tracker_of(**POOL)
    since = tracker.since
    tracker.track(None, WRITER)
    tracker.track(WRITER, None)
    tracker.configure(spec_of(**POOL, dryRun=True))
    assert (tracker.pending, tracker.since) == ({"writer": WRITER}, since)


def test_a_pod_counts_once():
    tracker = tracker_of([WRITER], **POOL)
    tracker.pending.clear()
    tracker.track(WRITER, replace(WRITER, phase="Succeeded"))
    assert not tracker.pending
