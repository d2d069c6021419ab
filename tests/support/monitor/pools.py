"""Snapshots of a pool at one moment, and what its plan then does."""

from tests.support.monitor.records import NVIDIA, node_of, snapshot_of, spec_of
from trainwarden.api.names import POWER_ANNOTATION
from trainwarden.decisions.monitor.observation import NOT_YET
from trainwarden.decisions.pool.plan import plan
from trainwarden.decisions.pool.steps import SetGrowth, SetPower
from trainwarden.model.pool_replies import Inventory
from trainwarden.model.power import PowerState, Stage

NOW = 100_000
WEBHOOK = {"webhook": {"url": "http://127.0.0.1:1"}}
REDFISH = {"redfish": {"secretName": "bmc", "machines": [{"node": "a", "url": "https://127.0.0.1:1"}]}}
GKE = {"gke": {"project": "p", "location": "l", "cluster": "c", "nodePool": "n"}}
_EMPTY = Inventory(0)


def pool_snapshot(pool, nodes=(), pods=(), inventory=_EMPTY, dry_run=False, **fields):
    spec = spec_of(nodeSelector={"pool": "gpus"}, pool=pool, dryRun=dry_run)
    return snapshot_of(spec, list(nodes), NOT_YET, NOW, list(pods), inventory=inventory, **fields)


def node_in_stage(name, stage, age=0, ready=None, gpus=None, **fields):
    power = PowerState(monitor="gpus", stage=stage, since=NOW - age, gpus={NVIDIA: 2}, **fields)
    ready = stage is not Stage.OFF if ready is None else ready
    return node_of(
        name, gpus, annotations={POWER_ANNOTATION: power.encode()}, unschedulable=True, ready=ready
    )


def scale_up_size(snapshot):
    return next((step.growth.size for step in plan(snapshot).steps if isinstance(step, SetGrowth)), None)


def next_stage(snapshot):
    states = [step.power for step in plan(snapshot).steps if isinstance(step, SetPower)]
    return (states[0].stage if states[0] else "uncordoned") if states else None
