"""Every fault is caught and every harmless pause is left alone, in real pods under the real operator."""

import re

import pytest

from dev.scenarios.catalog import FAULTS, PAUSES
from dev.scenarios.runner import Trials
from trainwarden.protocol import stacks


@pytest.fixture(scope="module")
def outcomes(request, any_cluster, operator):
    """Side by side, since each spends most of its time waiting. `-k` picks which are run."""
    ours = [item for item in request.session.items if item.module is request.module]
    scenarios = {item.callspec.params["scenario"].name: item.callspec.params["scenario"] for item in ours}
    api = any_cluster.api.within("healing")
    api.ensure_namespace()
    api.wait("ServiceAccount", "default")
    yield Trials(any_cluster, api).run(list(scenarios.values()))
    api.kubectl("delete", "trainingjobs,jobs,pods", "--all", "--wait=false")
    api.delete("Namespace", api.namespace)


def each(scenarios, *names):
    chosen = [scenario for scenario in scenarios if not names or scenario.name in names]
    return pytest.mark.parametrize("scenario", chosen, ids=lambda scenario: scenario.name)


def story(outcome):
    return f"{outcome.job.get('status')}\n" + "\n".join(log[-2500:] for log in outcome.logs)


@each(FAULTS)
def test_a_fault_is_caught_and_healed_in_place(outcomes, scenario):
    outcome = outcomes[scenario.name]
    assert (outcome.phase, len(outcome.history)) == ("Succeeded", 1), story(outcome)
    [stall] = outcome.history
    assert stall["reason"] == "Stalled", story(outcome)
    assert re.search(scenario.message, stall["message"]), stall["message"]
    assert stall.get("charged", False) != stall["message"].startswith("Frozen")
    assert len(outcome.logs) == scenario.workers

    assert any(
        event["reason"] == "Stalled" and stall["message"] in event["message"] for event in outcome.events
    )
    for log in outcome.logs:  # one log holds both attempts, so the pod was kept
        assert log.index("stopping attempt 1") < log.index("starting attempt 2")
        if scenario.name == "own-timeout":  # its evidence was kept earlier, and without a dump
            continue
        assert log.index("dump 1: end") < log.index("stopping attempt 1")
        assert bool(stacks.parse(log, 1)) == (scenario.command[0] == "python")
    if scenario.suspect is not None:
        assert stall.get("worker") == scenario.suspect, stall["message"]
        assert stall["node"] in stall["message"]


@each(PAUSES)
def test_a_harmless_pause_is_left_alone(outcomes, scenario):
    outcome = outcomes[scenario.name]
    assert (outcome.phase, outcome.history) == ("Succeeded", []), story(outcome)
    assert all("finished at" in log and not stacks.is_trainwarden_line(log) for log in outcome.logs), story(
        outcome
    )


@pytest.mark.long
@each(PAUSES, "dead-collector")
def test_a_collector_that_does_not_answer_means_unknown_and_a_hint(outcomes, scenario):
    seen = outcomes[scenario.name].progressing["CollectorUnreachable"]
    assert seen["status"] == "Unknown" and "NetworkPolicy" in seen["message"]
