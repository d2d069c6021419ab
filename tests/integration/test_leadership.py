"""Of two replicas, one acts."""

import time

import pytest

from dev.cluster.operators import NAME, LocalOperator
from dev.host.waiting import wait_for
from tests.support.jobs import bound_pods
from tests.support.workers import plain_job


def leads(replica):
    return "trainwarden_leader 1.0" in replica.metrics()


@pytest.mark.parametrize("end", ["stop", pytest.param("kill", marks=pytest.mark.long)])
def test_the_standby_acts_only_once_the_leader_is_gone(
    api, control_plane, operator, operator_kubeconfig, tmp_path, end
):
    control_plane.add_node("n1")
    wait_for(lambda: leads(operator))
    with LocalOperator(operator_kubeconfig, tmp_path / "standby.log") as standby:
        api.apply(plain_job("first"))
        bound_pods(api, 1, "first")
        assert not leads(standby)
        assert "Placed" not in standby.log()
        getattr(operator, end)()
        api.apply(plain_job("second"))
        bound_pods(api, 1, "second")
        assert leads(standby)
    assert "Traceback" not in operator.log() + standby.log()


def test_a_stopped_leader_gives_up_its_lease_and_exits_at_once(api, operator):
    wait_for(lambda: leads(operator))
    began = time.monotonic()
    operator.stop()
    assert time.monotonic() - began < 4  # kopf would wait 5 s for any task that was left running
    assert not api.within(NAME).get("Lease", NAME)["spec"].get("holderIdentity")
