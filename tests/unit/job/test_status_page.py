"""What `kubectl trainwarden status` says about a status that the operator's decisions made."""

import re

import pytest

from tests.unit.job.world import training
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.resource import Resource
from trainwarden.cli.plugin import status, status_view, terminal


@pytest.fixture
def page(capsys):
    def printed(world):
        job = Resource(world.meta, TrainingJobSpec.model_validate(world.fields), world.status)
        terminal.show(status.from_status(job), status_view.view, None)
        return capsys.readouterr().out

    return printed


def ended(world, code):
    for member in world.workers:
        member.exit(code)
    return world.settle().wait(120)


def test_a_job_that_succeeded_says_so_once_and_asks_for_no_more_data(page):
    world = training()
    assert re.search(r"Diagnosis +Unknown", page(world))
    shown = page(ended(world, 0))
    assert shown.count("Succeeded") == 1 and re.search(r"Ended +\w+ ago. All workers have finished.", shown)
    assert "Diagnosis" not in shown and "has ended" not in shown


def test_a_job_that_failed_says_so_once_and_why(page):
    shown = page(ended(training(restarts={"limit": 0}), 1))
    assert shown.count("Failed") == 1 and re.search(r"RestartLimitReached +No restart is left", shown)
    assert "Diagnosis" not in shown


def test_a_finished_job_keeps_only_the_warnings_that_bear_on_its_result(page):
    world = training().train(world_size=1)
    world.edit(image="newer")
    assert "AwaitingRestart" in page(world.settle())
    shown = page(ended(world, 0))
    assert "WorldSizeMismatch" in shown and "AwaitingRestart" not in shown


def test_a_suspended_job_says_so_once(page):
    world = training()
    world.edit(suspend=True)
    shown = page(world.settle()).partition("History")[0]
    assert shown.count("Suspended") == 1 and re.search(r"Reason +spec.suspend is true", shown)
