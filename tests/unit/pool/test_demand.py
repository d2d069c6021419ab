"""A node that somebody needs stays on, or comes back, and says why."""

import json
from dataclasses import replace

import pytest

from tests.support.monitor.pools import (
    GKE,
    NOW,
    REDFISH,
    WEBHOOK,
    next_stage,
    node_in_stage,
    pool_snapshot,
    scale_up_size,
)
from tests.support.monitor.records import AMD, NVIDIA
from tests.support.monitor.scenario import START, Scenario, node, pod
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.names import NO_REMEDIATION_ANNOTATION, POWER_ANNOTATION, POWER_OFF_FAILED_ANNOTATION
from trainwarden.decisions.pool.lifecycle import advance_orphan
from trainwarden.decisions.pool.plan import after_cancel, plan
from trainwarden.decisions.pool.steps import CancelGrowth
from trainwarden.model.pool_replies import Inventory, Refused
from trainwarden.model.power import Stage, power_state_of

USED, RESERVED = "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_RESERVED"
SAFE_TO_EVICT = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}
ZONE = "topology.kubernetes.io/zone"
WEB = {"labels": {"app": "web"}}
UUIDS = [f"GPU-{str(number) * 8}-0000-4000-8000-000000000000" for number in range(4)]


@pytest.mark.parametrize(
    ("details", "stays"),
    [
        ({USED: 77_581}, True),
        ({USED: 900}, True),
        ({USED: 300, RESERVED: 480}, True),
        ({USED: 4, RESERVED: 480}, False),
        ({USED: 560}, False),
        ({"gpu_used_vram": 77_581}, True),
        ({"gpu_used_vram": 283}, False),
        ({"nvidia_smi_memory_used_bytes": 2**34}, True),
        ({"memory_used_gpu_node": 870 * 2**20}, False),
        ({"memory_used_gpu_node": 480 * 2**20, USED: 0, RESERVED: 480}, False),
        ({"memory_used_gpu_node": 800 * 2**20, USED: 320, RESERVED: 480}, True),
        ({}, False),
    ],
)
def test_gpu_memory_beyond_the_drivers_own_keeps_a_node_on(details, stays):
    scenario = Scenario(a=node("a", {AMD if "gpu_used_vram" in details else NVIDIA: 2}))
    scenario.details = details
    scenario.run()
    scenario.stays_on("the memory of GPU 0 is in use") if stays else scenario.goes_off()


def test_a_small_process_shows_against_what_the_gpu_had_before_and_outlasts_its_series():
    scenario = Scenario()
    for mebibytes in (0, 420):
        scenario.details = {USED: mebibytes}
        scenario.run(1).now += 600  # an outage of Prometheus
    scenario.run(1).details = {}
    scenario.run().stays_on("idle.memoryBelow")
    scenario.details = {USED: 0}
    assert scenario.run(1).calls


def test_memory_below_lets_a_node_with_a_desktop_go():
    scenario = Scenario(idle={"memoryBelow": "2Gi"})
    scenario.details = {USED: 1500}
    scenario.run().goes_off()


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (
            pod("ollama", container={"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}),
            "GPUs through",
        ),
        (pod("notebook-0", "StatefulSet"), "looks like a notebook"),
        (pod("alice-7f9c", container={"image": "example.com/jupyter/scipy:1"}), "looks like a notebook"),
        (pod("alice-0", "StatefulSet"), "belongs to a StatefulSet"),
        (pod("etl", volumes=[{"name": "scratch", "ephemeral": {}}]), "volume scratch"),
    ],
)
def test_a_pod_that_would_lose_something_is_evicted_only_if_it_allows_that(body, why):
    Scenario(pods=[body]).run().stays_on(why).stays_on("safe-to-evict")
    evictable = body | {"metadata": body["metadata"] | SAFE_TO_EVICT}
    assert Scenario(pods=[evictable]).run().goes_off().evicted


def test_a_stateless_pod_is_moved():
    body = pod("web", container={"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]})
    assert Scenario(pods=[body]).run().goes_off().evicted == ["web"]


@pytest.mark.parametrize("metadata_patch", [{}, SAFE_TO_EVICT])
def test_longhorns_share_manager_stays_even_if_safe_to_evict(metadata_patch):
    metadata = {"labels": {"longhorn.io/component": "share-manager"}, **metadata_patch}
    scenario = Scenario(pods=[pod("share-manager-pvc-1", "ShareManager", metadata=metadata)]).run()
    assert "safe-to-evict" not in scenario.stays_on("serves a Longhorn volume").reason


@pytest.mark.parametrize(
    ("value", "stays"),
    [
        ("8h", True),
        ("1h30m", True),
        ("8 hours", True),
        ("5m", False),
        (".1h", False),
        ("500ms", False),
        ("2d", True),
        ("false", False),
    ],
)
def test_do_not_disrupt_can_be_a_duration(value, stays):
    body = pod("web", metadata={"annotations": {"karpenter.sh/do-not-disrupt": value}})
    scenario = Scenario(pods=[body]).run()
    scenario.stays_on(f'do-not-disrupt: "{value}"') if stays else scenario.goes_off()


@pytest.mark.parametrize(
    ("metadata", "manager"),
    [
        ({"annotations": {"cluster.x-k8s.io/machine": "md-0-x"}}, "Cluster API"),
        ({"annotations": {"machine.openshift.io/machine": "a"}}, "OpenShift"),
        ({"labels": {"node.gardener.cloud/machine-name": "a"}}, "Gardener"),
    ],
)
def test_a_machine_that_its_manager_would_replace_stays_on(metadata, manager):
    managed = node("a", {NVIDIA: 2}, **metadata)
    Scenario(a=managed).run().stays_on(manager).stays_on(NO_REMEDIATION_ANNOTATION)
    Scenario(a=managed).annotate({NO_REMEDIATION_ANNOTATION: "true"}).run().goes_off()


@pytest.mark.parametrize(("pool", "back_on"), [(REDFISH, 14), (WEBHOOK, 26)])
def test_a_power_off_that_left_the_node_up_is_undone_and_never_tried_again(pool, back_on):
    scenario = Scenario(pool)
    scenario.obeys = False
    scenario.run(90).pauses.clear()  # as at a restart of the operator
    assert scenario.run(90).calls == [(11, "off"), (back_on, "on")]
    assert f"kubectl annotate node a {POWER_OFF_FAILED_ANNOTATION}-" in scenario.reason
    assert scenario.annotate({POWER_OFF_FAILED_ANNOTATION: None}).run(2).calls[-1][1] == "off"


def test_a_node_that_the_provider_would_not_remove_is_not_drained():
    scenario = Scenario(REDFISH, [pod("web")])
    scenario.refusal = Refused(PoolCause.MISCONFIGURED, "The BMC is another machine's.")
    scenario.run(60).stays_on("another machine's")


def test_no_more_nodes_go_off_while_one_has_not_come_back():
    late = node_in_stage("b", Stage.STARTING, 1000, ready=False, answered=True, went_down=True)
    failed = plan(pool_snapshot(WEBHOOK, [late])).steps[0].power
    lost = replace(late, meta=replace(late.meta, annotations={POWER_ANNOTATION: failed.encode()}))
    scenario = Scenario(others=[lost]).run().stays_on("b did not come back")
    scenario.others = []
    assert scenario.run(1).calls


@pytest.mark.parametrize(("settings", "steps"), [({}, [CancelGrowth()]), ({"dry_run": True}, [])])
def test_a_failed_scale_up_is_cancelled(settings, steps):
    snapshot = pool_snapshot(GKE, inventory=Inventory(0, failed_growth=True), **settings)
    assert plan(snapshot).steps == steps
    [pause] = after_cancel(snapshot, None)
    assert not plan(replace(snapshot, pauses={pause.key: pause})).steps


def test_a_removal_that_the_cloud_has_outlives_its_monitor():
    going = node_in_stage("a", Stage.STOPPING, 1000, handle="operation")
    assert advance_orphan(going, power_state_of(going), NOW)[-1].power is not None


def apart(key=ZONE, **term):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": "web"}}, **term}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spread(key=ZONE, **fields):
    selector = {"matchLabels": {"app": "web"}}
    rule = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}
    return {"topologySpreadConstraints": [rule | fields]}


@pytest.mark.parametrize(
    ("moving", "staying", "zones", "fits"),
    [
        (apart(), {}, "east west west", False),
        ({}, apart(), "east west west", False),
        (apart(), {}, "east west north", True),
        (apart(namespaces=["other"]), {}, "east west west", True),
        (apart("kubernetes.io/hostname"), {}, "east west west", True),
        (spread(), {}, "east west west", False),
        (spread(), {}, "east west east", True),
        (spread(), {}, "east west -", False),
        (spread(maxSkew=2), {}, "east west west", True),
        (spread(nodeTaintsPolicy="Honor"), {}, "east west west", True),
        (spread(nodeTaintsPolicy="Honor", minDomains=2), {}, "east west west", False),
        (spread(whenUnsatisfiable="ScheduleAnyway"), {}, "east west west", True),
        (spread("kubernetes.io/hostname"), {}, "east west west", True),
    ],
)
def test_a_drain_strands_no_pod_by_its_topology(moving, staying, zones, fits):
    a, b, c = ({} if zone == "-" else {ZONE: zone} for zone in zones.split())
    pods = [pod("web-1", metadata=WEB, **moving), pod("web-2", on="b", metadata=WEB, **staying)]
    scenario = Scenario(
        pods=pods, a=node("a", {NVIDIA: 2}, a), others=[node("b", None, b), node("c", None, c)]
    )
    scenario.run().goes_off() if fits else scenario.run().stays_on("anti-affinity or a spread constraint")


def test_two_pods_that_leave_together_keep_apart_where_they_land():
    pods = [pod(name, metadata=WEB, **apart("rack")) for name in ("web-1", "web-2")]
    Scenario(pods=pods, others=[node(name, None, {"rack": "1"}) for name in "bc"]).run().stays_on("web-2")


@pytest.mark.parametrize(
    ("pool", "body", "wakes"),
    [
        (WEBHOOK, pod("train", "Job", "Pending", container={"resources": {"limits": {NVIDIA: 2}}}), True),
        (WEBHOOK, pod("etl", "Job", "Pending"), True),
        (WEBHOOK, pod("agent", "DaemonSet", "Pending"), False),
        ({**WEBHOOK, "maxNodes": 0}, pod("etl", "Job", "Pending"), False),
    ],
)
def test_a_pod_that_is_bound_to_a_node_that_is_off_powers_it_on(pool, body, wakes):
    scenario = Scenario(pool).run().goes_off()
    scenario.pods.append(body)
    assert scenario.run(30).calls[1:] == [(15, "on")] * wakes


@pytest.mark.parametrize(("down_for", "replaced"), [(3600, True), (60, False)])
def test_a_dead_node_does_not_count_towards_min_nodes(down_for, replaced):
    dead = replace(node("dead", {NVIDIA: 2}), ready=False, ready_changed=NOW - down_for)
    stage = next_stage(pool_snapshot({**WEBHOOK, "minNodes": 1}, [dead, node_in_stage("b", Stage.OFF)]))
    assert stage == (Stage.STARTING if replaced else None)
    assert scale_up_size(pool_snapshot({**GKE, "minNodes": 1}, [dead], inventory=Inventory(1))) == (
        2 if replaced else None
    )


def test_dead_replacements_do_not_grow_a_pool_without_end():
    dead = [replace(node(name, {NVIDIA: 2}), ready=False) for name in "ab"]
    assert scale_up_size(pool_snapshot({**GKE, "minNodes": 1}, dead, inventory=Inventory(2))) is None


@pytest.mark.parametrize(
    "register",
    [
        json.dumps([{"id": uuid, "count": 10, "devmem": 32768} for uuid in UUIDS[:2]]),
        "".join(f"{uuid},10,32768,100,NVIDIA-Tesla V100,0,true:" for uuid in UUIDS[:2]),
    ],
)
def test_a_hami_node_goes_off_and_comes_back_for_a_share_of_a_gpu(register):
    hami = node("a", {NVIDIA: 20}, annotations={"hami.io/node-nvidia-register": register})
    scenario = Scenario(a=hami).run().goes_off()
    waiter = pod("share", "Job", "Pending", "", {"resources": {"limits": {NVIDIA: 1, f"{NVIDIA}mem": 3000}}})
    waiter["status"]["conditions"] = [{"type": "PodScheduled", "reason": "Unschedulable", "message": "No"}]
    scenario.pods.append(waiter)
    assert scenario.run(1).calls[1:] == [(15, "on")]
    half_read = Scenario(a=hami)
    half_read.cards.pop()
    half_read.run().stays_on("1 of 2")


def test_another_machines_gpus_do_not_stand_in_for_a_nodes_own():
    scenario = Scenario()
    scenario.cards = UUIDS
    scenario.run(2).cards = UUIDS[2:]
    scenario.run(60).stays_on("has had no readings")
    scenario.node = replace(scenario.node, ready_changed=START + 3700)
    assert scenario.run().calls
