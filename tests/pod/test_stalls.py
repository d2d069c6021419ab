"""Real ranks beside imitated NCCL: every hang is caught and named, and no harmless pause is taken for one."""

import pytest

from dev.stall_lab.trials import HANGS, PAUSES, Lab


@pytest.fixture(scope="module")
def outcomes(request, payload, torch_python, tmp_path_factory):
    """Side by side, since each spends most of its time waiting. `-k` picks which are run."""
    chosen = [
        item.callspec.params["scenario"] for item in request.session.items if item.module is request.module
    ]
    lab = Lab(payload, tmp_path_factory.mktemp("lab"), torch_python)
    return {outcome.scenario: outcome for outcome in lab.run(chosen, at_once=12)}


@pytest.mark.parametrize("scenario", [*HANGS, *PAUSES], ids=lambda each: f"{each.module}-{each.name}")
def test_the_verdict_is_right(outcomes, scenario):
    assert outcomes[scenario].is_right, str(outcomes[scenario])
