"""Decision tables for what keeps a node on, what makes a pool grow, and the ends of a removal."""

import json
from dataclasses import replace

import pytest

from tests.support.monitor.pools import (
    GKE,
    NOW,
    WEBHOOK,
    next_stage,
    node_in_stage,
    pool_snapshot,
    scale_up_size,
)
from tests.support.monitor.records import AMD, NVIDIA, node_of, pod_of
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.monitor_status import MAX_ACTIONS, MAX_FAULTS, Fault, GPUMonitorStatus, Growth
from trainwarden.api.names import POWER_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.decisions.monitor import status
from trainwarden.decisions.pool.blockers import contents_blocker
from trainwarden.decisions.pool.plan import PoolPlan, after_growth_call, plan
from trainwarden.decisions.pool.rescheduling import rescheduling_blocker
from trainwarden.decisions.pool.shape import learned_shape, possible_nodes
from trainwarden.decisions.pool.steps import (
    CallProvider,
    EmitEvent,
    Grow,
    ListNode,
    Pause,
)
from trainwarden.decisions.reporting import Event
from trainwarden.model.cluster import Demand, Taint
from trainwarden.model.node_contents import NodeContents, NodePod, PersistentVolume
from trainwarden.model.pool_replies import Inventory, Refused
from trainwarden.model.power import Stage

TEMPLATE = {**GKE, "nodeTemplate": {"vendor": "CUDA", "model": "V100", "gpus": 2}}
CA = "cluster-autoscaler.kubernetes.io/"
CILIUM = Taint("node.cilium.io/agent-not-ready", "true", "NoExecute")


def waiting(*gpus, **fields):
    return [pod_of(f"waiter-{index}", "", {NVIDIA: count}, **fields) for index, count in enumerate(gpus)]


def node_pod(
    owner="ReplicaSet", annotations=None, labels=None, demand=None, claims=(), anti_affinity=(), **fields
):
    pod = pod_of(
        "web",
        "a",
        None,
        owner,
        labels,
        annotations,
        demand=demand,
        claims=claims,
        anti_affinity=anti_affinity,
    )
    return NodePod(pod, **fields)


HOST_PATH = PersistentVolume.from_body(
    {
        "metadata": {"name": "pv"},
        "spec": {"hostPath": {"path": "/data"}, "claimRef": {"namespace": "team", "name": "data"}},
    }
)


def term(key, *values):
    return ({"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]},)


@pytest.mark.parametrize(
    ("contents", "why"),
    [
        (NodeContents((node_pod(), node_pod(None, {"kubernetes.io/config.mirror": "1"}))), ""),
        (NodeContents((node_pod("StatefulSet"),)), "belongs to a StatefulSet"),
        (NodeContents((node_pod("StatefulSet", {f"{CA}safe-to-evict": "true"}),)), ""),
        (NodeContents((node_pod("DaemonSet", local_volumes=("logs",)),)), ""),
        (NodeContents((node_pod("DaemonSet", demand=Demand({NVIDIA: 1})),)), "holds a GPU"),
        (NodeContents((node_pod(None),)), "no controller"),
        (NodeContents((node_pod("Job"),)), "belongs to a Job"),
        (NodeContents((node_pod("RayCluster"),)), "belongs to a RayCluster"),
        (NodeContents((node_pod("Job", {f"{CA}safe-to-evict": "true"}),)), ""),
        (
            NodeContents((node_pod("Job", {f"{CA}safe-to-evict": "true"}, {"trainwarden.dev/job": "cpu"}),)),
            "worker",
        ),
        (NodeContents((node_pod(annotations={f"{CA}safe-to-evict": "false"}),)), "safe-to-evict"),
        (NodeContents((node_pod(annotations={"karpenter.sh/do-not-disrupt": "true"}),)), "do-not-disrupt"),
        (NodeContents((node_pod("DaemonSet", {"trainwarden.dev/keep": "true"}),)), "keep"),
        (NodeContents((node_pod(local_volumes=("cache",)),)), "volume cache"),
        (
            NodeContents(
                (node_pod(annotations={f"{CA}safe-to-evict-local-volumes": "x, y"}, local_volumes=("y",)),)
            ),
            "",
        ),
        (
            NodeContents(
                (node_pod("InstanceManager", labels={"longhorn.io/component": "instance-manager"}),)
            ),
            "",
        ),
        (NodeContents(storage_replicas=1), "Longhorn"),
        (NodeContents((node_pod(claims=("data",)),), (HOST_PATH,)), "team/data"),
        (NodeContents((node_pod(),), (HOST_PATH,)), ""),
        (
            NodeContents(
                volumes=(
                    PersistentVolume(
                        "pv", ("team", "data"), "topolvm.io", term("kubernetes.io/hostname", "a")
                    ),
                )
            ),
            "team/data",
        ),
        (
            NodeContents(
                volumes=(
                    PersistentVolume("pv", ("team", "data"), "local", term("kubernetes.io/hostname", "b")),
                )
            ),
            "",
        ),
        (
            NodeContents(
                volumes=(
                    PersistentVolume("zonal", ("team", "data"), "disk.csi.azure.com", term("pool", "gpus")),
                )
            ),
            "",
        ),
    ],
)
def test_what_cannot_simply_move(contents, why):
    found = contents_blocker(pool_snapshot(WEBHOOK), node_of("a"), contents)
    assert why in found
    assert bool(found) == bool(why)


ANTI_AFFINITY = ({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"},)


@pytest.mark.parametrize(
    ("moving", "other", "there", "fits"),
    [
        ([node_pod()], node_of("b"), [], True),
        ([node_pod()], node_of("b", unschedulable=True), [], False),
        ([node_pod()], node_of("b", taints=(Taint("gpu", "", "NoSchedule"),)), [], False),
        ([node_pod(demand=Demand({"cpu": 40}))], node_of("b"), [node_pod(demand=Demand({"cpu": 40}))], False),
        ([node_pod(demand=Demand({"cpu": 40}))] * 2, node_of("b"), [], False),
        ([node_pod(host_ports=frozenset({80}))], node_of("b"), [node_pod(host_ports=frozenset({80}))], False),
        ([node_pod(anti_affinity=ANTI_AFFINITY)], node_of("b"), [node_pod(labels={"app": "web"})], False),
        ([node_pod(claims=("data",))], node_of("b", labels={"zone": "west"}), [], False),
        ([node_pod(claims=("data",))], node_of("b", labels={"zone": "east"}), [], True),
    ],
)
def test_a_pod_needs_somewhere_to_go(moving, other, there, fits):
    contents = NodeContents(
        tuple(moving),
        (PersistentVolume("disk", ("team", "data"), "disk.csi.azure.com", term("zone", "east")),),
    )
    snapshot = pool_snapshot(WEBHOOK, [node_of("a"), other], node_contents={"b": NodeContents(tuple(there))})
    assert (rescheduling_blocker(snapshot, node_of("a"), contents) == "") == fits


FULL = {"nodes": [node_of("a")], "inventory": Inventory(1)}
JUST_CREATED = replace(waiting(2)[0], meta=replace(waiting(2)[0].meta, created=NOW - 1))
HOLDER = pod_of("holder", "a", {NVIDIA: 2})
NEW = replace(node_of("new", {}), meta=replace(node_of("new").meta, created=NOW - 60))


@pytest.mark.parametrize(
    ("snapshot", "size"),
    [
        (pool_snapshot(TEMPLATE), None),
        (pool_snapshot(TEMPLATE, pods=waiting(1, 1, 2)), 2),
        (pool_snapshot({**TEMPLATE, "maxNodes": 1}, pods=waiting(2, 2)), 1),
        (pool_snapshot({**GKE, "minNodes": 2}), 2),
        (pool_snapshot(GKE, pods=waiting(1)), None),
        (pool_snapshot(TEMPLATE, pods=waiting(4)), None),
        (pool_snapshot(TEMPLATE, pods=[pod_of("rocm", "", {AMD: 1})]), None),
        (
            pool_snapshot(TEMPLATE, pods=[pod_of("picky", demand=Demand({NVIDIA: 1}, {"pool": "other"}))]),
            None,
        ),
        (pool_snapshot(TEMPLATE, pods=waiting(1, unschedulable="")), None),
        (pool_snapshot(TEMPLATE, pods=waiting(1, gates=("queue",))), None),
        (pool_snapshot(TEMPLATE, pods=waiting(1, unschedulable='persistentvolumeclaim "x" not found')), None),
        (pool_snapshot(TEMPLATE, pods=waiting(2), inventory=Inventory(1, starting=1)), None),
        (pool_snapshot(TEMPLATE, pods=waiting(2, 2), inventory=Inventory(1, starting=1)), 2),
        (pool_snapshot(TEMPLATE, [NEW], waiting(2), Inventory(1)), None),
        (pool_snapshot(TEMPLATE, pods=[JUST_CREATED], **FULL), None),
        (pool_snapshot(TEMPLATE, pods=waiting(2), **FULL), 2),
        (pool_snapshot(TEMPLATE, [node_of("a", ready_changed=NOW - 400)], waiting(2), Inventory(1)), None),
        (pool_snapshot(TEMPLATE, [node_of("a"), node_of("b")], waiting(2), Inventory(2)), None),
        (pool_snapshot(TEMPLATE, pods=[HOLDER, *waiting(2)], **FULL), 2),
        (pool_snapshot(TEMPLATE, pods=waiting(2), expected_nodes=[node_of("other-pools")]), None),
        (pool_snapshot(TEMPLATE, pods=waiting(2), inventory=Inventory(0, owner="Karpenter")), None),
        (pool_snapshot(TEMPLATE, pods=waiting(2), inventory=None), None),
        (pool_snapshot(TEMPLATE, pods=waiting(2), dry_run=True), None),
        (
            pool_snapshot(
                TEMPLATE, [node_in_stage("a", Stage.STOPPING, handle="op")], waiting(2), Inventory(1)
            ),
            None,
        ),
    ],
)
def test_how_far_a_cloud_pool_grows(snapshot, size):
    assert scale_up_size(snapshot) == size


def test_a_scale_up_in_the_status_is_repeated_and_a_stock_out_backs_off():
    growth = Growth(request_id="first", size=1, since=NOW)
    snapshot = pool_snapshot(TEMPLATE, pods=waiting(2, 2), growth=growth)
    assert plan(snapshot).steps == [Grow(growth)]
    waits = []
    for _ in range(5):
        pause, cleared, _ = after_growth_call(snapshot, growth, Refused(PoolCause.STOCK_OUT, "None left."))
        snapshot = replace(snapshot, growth=cleared.growth, pauses={pause.key: pause})
        assert scale_up_size(snapshot) is None
        waits.append(pause.seconds / 60)
        snapshot = replace(snapshot, now=pause.until)
    assert waits == [5, 10, 20, 30, 30]
    assert scale_up_size(snapshot) == 2


def test_a_pool_at_zero_remembers_its_nodes_taints():
    taint = Taint("sku", "gpu", "NoSchedule")
    shape = learned_shape(pool_snapshot(GKE, [node_of("a", taints=(taint,)), node_of("b", taints=(taint,))]))
    assert shape.labels == {"pool": "gpus"}
    tolerant = pod_of("tolerant", demand=Demand({NVIDIA: 1}, tolerations=({"operator": "Exists"},)))
    assert scale_up_size(pool_snapshot(GKE, pods=waiting(1), shape=shape)) is None
    assert scale_up_size(pool_snapshot(GKE, pods=[tolerant], shape=shape)) == 1


def test_possible_nodes_come_from_the_template():
    first, _ = possible_nodes(pool_snapshot({**TEMPLATE, "maxNodes": 3}, [node_of("a")]))
    assert first.meta.labels.items() >= {"pool": "gpus", "nvidia.com/gpu.product": "V100"}.items()
    assert (first.gpus, set(first.meta.annotations)) == ({NVIDIA: 2}, {"trainwarden.dev/template"})


@pytest.mark.parametrize(
    ("pool", "node", "pods", "stage"),
    [
        (WEBHOOK, node_in_stage("a", Stage.DRAINING), [], "uncordoned"),
        (WEBHOOK, node_in_stage("a", Stage.STOPPING, answered=True, ready=False), [], Stage.OFF),
        (WEBHOOK, node_in_stage("a", Stage.STOPPING, 30, answered=True), waiting(1), None),
        (WEBHOOK, node_in_stage("a", Stage.STOPPING, 61, answered=True), waiting(1), Stage.STARTING),
        (WEBHOOK, node_in_stage("a", Stage.STOPPING, handle="unanswered"), waiting(1), Stage.STARTING),
        (WEBHOOK, node_in_stage("a", Stage.STOPPING, 1000, answered=True), [], Stage.STARTING),
        (GKE, node_in_stage("a", Stage.STOPPING, 1000), [], "uncordoned"),
        (GKE, node_in_stage("a", Stage.STOPPING, 1000, handle="operation"), [], None),
        (GKE, node_in_stage("a", Stage.STOPPING, 1000, handle="unanswered"), [], None),
        (GKE, node_in_stage("a", Stage.OFF), waiting(1), None),
        (GKE, node_in_stage("a", Stage.OFF, 1000, ready=True), [], "uncordoned"),
        (GKE, node_in_stage("a", Stage.OFF, 1000, ready=True, handle="operation"), [], None),
        (WEBHOOK, node_in_stage("a", Stage.STARTING, 200, answered=True, stop_asked=NOW - 260), [], None),
        (
            WEBHOOK,
            node_in_stage("a", Stage.STARTING, 850, answered=True, stop_asked=NOW - 910),
            [],
            "uncordoned",
        ),
        (WEBHOOK, replace(node_in_stage("a", Stage.OFF), taints=(CILIUM,)), waiting(1), Stage.STARTING),
        (
            WEBHOOK,
            replace(node_in_stage("a", Stage.OFF), taints=(Taint("repair", "", "NoSchedule"),)),
            waiting(1),
            None,
        ),
        (WEBHOOK, node_in_stage("a", Stage.OFF), [], None),
        (WEBHOOK, node_in_stage("a", Stage.OFF, gpus={}), waiting(1), Stage.STARTING),
        ({**WEBHOOK, "maxNodes": 0}, node_in_stage("a", Stage.OFF), waiting(1), None),
        (WEBHOOK, node_in_stage("a", Stage.OFF, ready=True), [], "uncordoned"),
        (WEBHOOK, node_in_stage("a", Stage.STARTING, 10, answered=True), [], None),
        (WEBHOOK, node_in_stage("a", Stage.STARTING, 10, answered=True, went_down=True), [], "uncordoned"),
        (WEBHOOK, node_in_stage("a", Stage.STARTING, 10, answered=True, went_down=True, gpus={}), [], None),
        (
            WEBHOOK,
            node_in_stage("a", Stage.STARTING, 1000, answered=True, went_down=True, ready=False),
            [],
            Stage.OFF,
        ),
    ],
)
def test_the_next_stage_of_a_node(pool, node, pods, stage):
    assert next_stage(pool_snapshot(pool, [node], pods)) == stage


def test_a_cloud_deletion_is_not_repeated_over_a_pod_and_a_hung_one_is_reported():
    snapshot = pool_snapshot(GKE, [node_in_stage("a", Stage.STOPPING, handle="unanswered")])
    assert plan(snapshot).steps == [ListNode("a")]
    assert list(
        map(type, plan(replace(snapshot, node_contents={"a": NodeContents((node_pod(),))})).steps)
    ) == [Pause]
    steps = plan(replace(snapshot, now=NOW + 1000)).steps
    assert [step.reason for step in steps if isinstance(step, EmitEvent)] == ["RemovalStuck"]


@pytest.mark.parametrize(
    ("grace_ends", "step"),
    [(NOW + 20, Pause), (NOW - 1, CallProvider), (None, CallProvider)],
    ids=["evicted", "stuck", "done"],
)
def test_an_ended_pod_keeps_its_node_on_only_while_its_kubelet_may_yet_remove_it(grace_ends, step):
    pod = pod_of("web", "a", owner="ReplicaSet", phase="Succeeded")
    contents = NodeContents((NodePod(replace(pod, meta=replace(pod.meta, deleted=grace_ends))),))
    node = node_in_stage("a", Stage.STOPPING, ready=False)
    assert list(map(type, plan(pool_snapshot(GKE, [node], node_contents={"a": contents})).steps)) == [step]


def test_a_power_annotation_from_a_newer_operator_is_left_alone():
    node = node_of("a", annotations={POWER_ANNOTATION: '{"stage": "Hibernating"}'}, unschedulable=True)
    assert not plan(pool_snapshot(WEBHOOK, [node], waiting(1))).steps


def test_a_status_with_reasons_from_a_newer_operator_loads():
    time = "2026-01-01T00:00:00Z"
    stored = GPUMonitorStatus.model_validate(
        {
            "conditions": [
                {"type": "Cooling", "status": "True", "reason": "Fans", "lastTransitionTime": time}
            ],
            "nodes": [{"name": "a", "state": "Hibernating", "since": time}],
            "actions": [{"time": time, "action": "Hibernated", "message": ""}],
        }
    )
    assert (stored.conditions[0].reason, stored.actions[0].action) == ("Fans", "Hibernated")


def test_the_largest_status_is_under_64_kib():
    labels = {f"example.com/{'k' * 60}{index}": "v" * 63 for index in range(300)}
    nodes = [node_of(f"{index:063}", labels=labels) for index in range(1000)]
    snapshot = pool_snapshot(GKE, nodes)
    snapshot = replace(snapshot, shape=learned_shape(snapshot))
    states = {node.name: ("Idle", "x" * 1000) for node in nodes}
    ready = replace(status.readiness(snapshot, PoolPlan([])), message="x" * 9000)
    result = status.next_status(GPUMonitorStatus(), snapshot, states, ready, 1)
    result = status.with_actions(result, [(NOW, Event("Reason", "x" * 1000))] * 2 * MAX_ACTIONS)
    fault = Fault(node="n" * 63, gpu="g" * 113, metric="m" * 60, message="x" * 200, time=NOW)
    assert len(json.dumps(updated(result, faults=[fault] * MAX_FAULTS).to_json())) < 64 * 1024


def test_a_node_that_may_yet_go_down_is_not_waited_for():
    [step, _] = plan(
        pool_snapshot(WEBHOOK, [node_in_stage("a", Stage.STOPPING, 61, answered=True)], waiting(1))
    ).steps
    assert step.power.stop_asked == NOW - 61
    nodes = [
        node_in_stage("a", Stage.STARTING, answered=True, stop_asked=NOW - 61),
        node_in_stage("b", Stage.OFF),
    ]
    assert plan(pool_snapshot(WEBHOOK, nodes, waiting(1))).steps[0].node.name == "b"


def test_damage_to_the_last_node_is_not_taken_for_the_pools_shape():
    shape = learned_shape(pool_snapshot(GKE, [node_of("a")]))
    damaged = node_of("a", {NVIDIA: 1}, taints=(Taint("amd-gpu-unhealthy", "", "NoSchedule"),))
    assert learned_shape(pool_snapshot(GKE, [damaged], shape=shape)) == shape
    new_kind = replace(damaged, meta=replace(damaged.meta, created=NOW - 300))
    assert learned_shape(pool_snapshot(GKE, [new_kind], shape=shape)).allocatable[NVIDIA] == 1


def test_a_machine_that_does_not_join_holds_up_no_other_pool():
    problem = status.provider_problem(Inventory(1, starting=1), 1000)
    assert problem.reason == "MachinesNotJoining"
    assert plan(pool_snapshot(TEMPLATE, inventory=Inventory(1, starting=1))).expected_nodes
    assert not plan(
        pool_snapshot(TEMPLATE, inventory=Inventory(1, starting=1), provider_problem=problem)
    ).expected_nodes
