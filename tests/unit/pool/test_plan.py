"""Decision tables for what keeps a node on, what makes a pool grow, and the ends of a removal."""

import json
from dataclasses import replace

import pytest

from tests.support.monitor.records import AMD, NVIDIA, node_of, pod_of, spec_of, view_of
from trainwarden.api.monitor_status import MAX_ACTIONS, MAX_FAULTS, Fault, GPUMonitorStatus, Growth
from trainwarden.api.names import POWER_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.decisions.monitor import status
from trainwarden.decisions.monitor.observation import NOT_YET
from trainwarden.decisions.pool.blockers import resident_blocker
from trainwarden.decisions.pool.plan import PoolPlan, after_growth_call, plan
from trainwarden.decisions.pool.rescheduling import homeless
from trainwarden.decisions.pool.shape import learned_shape, possible_nodes
from trainwarden.decisions.pool.steps import CallProvider, EmitEvent, Grow, Look, Pause, SetGrowth, SetMark
from trainwarden.decisions.reporting import Event
from trainwarden.model.cluster import Demand, Taint
from trainwarden.model.node_contents import NodeContents, NodePod, PersistentVolume
from trainwarden.model.pool_replies import Inventory, PoolCause, Refused
from trainwarden.model.power import PowerMark, Stage

NOW = 100_000
WEBHOOK = {"webhook": {"url": "http://127.0.0.1:1"}}
GKE = {"gke": {"project": "p", "location": "l", "cluster": "c", "nodePool": "n"}}
TEMPLATE = {**GKE, "nodeTemplate": {"vendor": "CUDA", "model": "V100", "gpus": 2}}
CA = "cluster-autoscaler.kubernetes.io/"
CILIUM = Taint("node.cilium.io/agent-not-ready", "true", "NoExecute")
EMPTY = Inventory(0)


def view(pool, nodes=(), pods=(), inventory=EMPTY, dry_run=False, **fields):
    spec = spec_of(nodeSelector={"pool": "gpus"}, pool=pool, dryRun=dry_run)
    return view_of(spec, list(nodes), NOT_YET, NOW, list(pods), inventory=inventory, **fields)


def marked(name, stage, age=0, ready=None, gpus=None, **fields):
    mark = PowerMark(monitor="gpus", stage=stage, since=NOW - age, gpus={NVIDIA: 2}, **fields)
    ready = stage is not Stage.OFF if ready is None else ready
    return node_of(name, gpus, annotations={POWER_ANNOTATION: mark.encode()}, unschedulable=True, ready=ready)


def waiting(*gpus, **fields):
    return [pod_of(f"waiter-{index}", "", {NVIDIA: count}, **fields) for index, count in enumerate(gpus)]


def resident(owner="ReplicaSet", annotations=None, labels=None, demand=None, claims=(), shuns=(), **fields):
    pod = pod_of(
        "web", "a", None, owner, labels, annotations, demand=demand, claims=claims, anti_affinity=shuns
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
    ("listing", "why"),
    [
        (NodeContents((resident(), resident(None, {"kubernetes.io/config.mirror": "1"}))), ""),
        (NodeContents((resident("StatefulSet"),)), "belongs to a StatefulSet"),
        (NodeContents((resident("StatefulSet", {f"{CA}safe-to-evict": "true"}),)), ""),
        (NodeContents((resident("DaemonSet", local_volumes=("logs",)),)), ""),
        (NodeContents((resident("DaemonSet", demand=Demand({NVIDIA: 1})),)), "holds a GPU"),
        (NodeContents((resident(None),)), "no controller"),
        (NodeContents((resident("Job"),)), "belongs to a Job"),
        (NodeContents((resident("RayCluster"),)), "belongs to a RayCluster"),
        (NodeContents((resident("Job", {f"{CA}safe-to-evict": "true"}),)), ""),
        (
            NodeContents((resident("Job", {f"{CA}safe-to-evict": "true"}, {"trainwarden.dev/job": "cpu"}),)),
            "worker",
        ),
        (NodeContents((resident(annotations={f"{CA}safe-to-evict": "false"}),)), "safe-to-evict"),
        (NodeContents((resident(annotations={"karpenter.sh/do-not-disrupt": "true"}),)), "do-not-disrupt"),
        (NodeContents((resident("DaemonSet", {"trainwarden.dev/keep": "true"}),)), "keep"),
        (NodeContents((resident(local_volumes=("cache",)),)), "volume cache"),
        (
            NodeContents(
                (resident(annotations={f"{CA}safe-to-evict-local-volumes": "x, y"}, local_volumes=("y",)),)
            ),
            "",
        ),
        (
            NodeContents(
                (resident("InstanceManager", labels={"longhorn.io/component": "instance-manager"}),)
            ),
            "",
        ),
        (NodeContents(storage_replicas=1), "Longhorn"),
        (NodeContents((resident(claims=("data",)),), (HOST_PATH,)), "team/data"),
        (NodeContents((resident(),), (HOST_PATH,)), ""),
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
def test_what_cannot_simply_move(listing, why):
    found = resident_blocker(view(WEBHOOK), node_of("a"), listing)
    assert why in found
    assert bool(found) == bool(why)


SHUN = ({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"},)


@pytest.mark.parametrize(
    ("moving", "other", "there", "fits"),
    [
        ([resident()], node_of("b"), [], True),
        ([resident()], node_of("b", unschedulable=True), [], False),
        ([resident()], node_of("b", taints=(Taint("gpu", "", "NoSchedule"),)), [], False),
        ([resident(demand=Demand({"cpu": 40}))], node_of("b"), [resident(demand=Demand({"cpu": 40}))], False),
        ([resident(demand=Demand({"cpu": 40}))] * 2, node_of("b"), [], False),
        ([resident(host_ports=frozenset({80}))], node_of("b"), [resident(host_ports=frozenset({80}))], False),
        ([resident(shuns=SHUN)], node_of("b"), [resident(labels={"app": "web"})], False),
        ([resident(claims=("data",))], node_of("b", labels={"zone": "west"}), [], False),
        ([resident(claims=("data",))], node_of("b", labels={"zone": "east"}), [], True),
    ],
)
def test_a_pod_needs_somewhere_to_go(moving, other, there, fits):
    listing = NodeContents(
        tuple(moving),
        (PersistentVolume("disk", ("team", "data"), "disk.csi.azure.com", term("zone", "east")),),
    )
    snapshot = view(WEBHOOK, [node_of("a"), other], listings={"b": NodeContents(tuple(there))})
    assert (homeless(snapshot, node_of("a"), listing) == "") == fits


def ordered(snapshot):
    return next((step.growth.size for step in plan(snapshot).steps if isinstance(step, SetGrowth)), None)


FULL = {"nodes": [node_of("a")], "inventory": Inventory(1)}
JUST_CREATED = replace(waiting(2)[0], meta=replace(waiting(2)[0].meta, created=NOW - 1))
HOLDER = pod_of("holder", "a", {NVIDIA: 2})
NEW = replace(node_of("new", {}), meta=replace(node_of("new").meta, created=NOW - 60))


@pytest.mark.parametrize(
    ("snapshot", "size"),
    [
        (view(TEMPLATE), None),
        (view(TEMPLATE, pods=waiting(1, 1, 2)), 2),
        (view({**TEMPLATE, "maxNodes": 1}, pods=waiting(2, 2)), 1),
        (view({**GKE, "minNodes": 2}), 2),
        (view(GKE, pods=waiting(1)), None),
        (view(TEMPLATE, pods=waiting(4)), None),
        (view(TEMPLATE, pods=[pod_of("rocm", "", {AMD: 1})]), None),
        (view(TEMPLATE, pods=[pod_of("picky", demand=Demand({NVIDIA: 1}, {"pool": "other"}))]), None),
        (view(TEMPLATE, pods=waiting(1, unschedulable="")), None),
        (view(TEMPLATE, pods=waiting(1, gated=True)), None),
        (view(TEMPLATE, pods=waiting(1, unschedulable='persistentvolumeclaim "x" not found')), None),
        (view(TEMPLATE, pods=waiting(2), inventory=Inventory(1, starting=1)), None),
        (view(TEMPLATE, pods=waiting(2, 2), inventory=Inventory(1, starting=1)), 2),
        (view(TEMPLATE, [NEW], waiting(2), Inventory(1)), None),
        (view(TEMPLATE, pods=[JUST_CREATED], **FULL), None),
        (view(TEMPLATE, pods=waiting(2), **FULL), 2),
        (view(TEMPLATE, [node_of("a", ready_changed=NOW - 400)], waiting(2), Inventory(1)), None),
        (view(TEMPLATE, [node_of("a"), node_of("b")], waiting(2), Inventory(2)), None),
        (view(TEMPLATE, pods=[HOLDER, *waiting(2)], **FULL), 2),
        (view(TEMPLATE, pods=waiting(2), promised=[node_of("other-pools")]), None),
        (view(TEMPLATE, pods=waiting(2), inventory=Inventory(0, owner="Karpenter")), None),
        (view(TEMPLATE, pods=waiting(2), inventory=None), None),
        (view(TEMPLATE, pods=waiting(2), dry_run=True), None),
        (view(TEMPLATE, [marked("a", Stage.STOPPING, handle="op")], waiting(2), Inventory(1)), None),
    ],
)
def test_how_far_a_cloud_pool_grows(snapshot, size):
    assert ordered(snapshot) == size


def test_a_recorded_order_is_repeated_and_a_stock_out_backs_off():
    growth = Growth(request_id="first", size=1, since=NOW)
    snapshot = view(TEMPLATE, pods=waiting(2, 2), growth=growth)
    assert plan(snapshot).steps == [Grow(growth)]
    waits = []
    for _ in range(5):
        pause, cleared, _ = after_growth_call(snapshot, growth, Refused(PoolCause.STOCK_OUT, "None left."))
        snapshot = replace(snapshot, growth=cleared.growth, pauses={pause.topic: pause})
        assert ordered(snapshot) is None
        waits.append(pause.seconds / 60)
        snapshot = replace(snapshot, now=pause.until)
    assert waits == [5, 10, 20, 30, 30]
    assert ordered(snapshot) == 2


def test_a_pool_at_zero_remembers_its_nodes_taints():
    taint = Taint("sku", "gpu", "NoSchedule")
    shape = learned_shape(view(GKE, [node_of("a", taints=(taint,)), node_of("b", taints=(taint,))]))
    assert shape.labels == {"pool": "gpus"}
    tolerant = pod_of("tolerant", demand=Demand({NVIDIA: 1}, tolerations=({"operator": "Exists"},)))
    assert ordered(view(GKE, pods=waiting(1), shape=shape)) is None
    assert ordered(view(GKE, pods=[tolerant], shape=shape)) == 1


def test_possible_nodes_come_from_the_template():
    first, _ = possible_nodes(view({**TEMPLATE, "maxNodes": 3}, [node_of("a")]))
    assert first.meta.labels.items() >= {"pool": "gpus", "nvidia.com/gpu.product": "V100"}.items()
    assert (first.gpus, set(first.meta.annotations)) == ({NVIDIA: 2}, {"trainwarden.dev/template"})


def next_stage(snapshot):
    marks = [step.mark for step in plan(snapshot).steps if isinstance(step, SetMark)]
    return (marks[0].stage if marks[0] else "released") if marks else None


@pytest.mark.parametrize(
    ("pool", "node", "pods", "stage"),
    [
        (WEBHOOK, marked("a", Stage.DRAINING), [], "released"),
        (WEBHOOK, marked("a", Stage.STOPPING, answered=True, ready=False), [], Stage.OFF),
        (WEBHOOK, marked("a", Stage.STOPPING, 30, answered=True), waiting(1), None),
        (WEBHOOK, marked("a", Stage.STOPPING, 61, answered=True), waiting(1), Stage.STARTING),
        (WEBHOOK, marked("a", Stage.STOPPING, handle="unanswered"), waiting(1), Stage.STARTING),
        (WEBHOOK, marked("a", Stage.STOPPING, 1000, answered=True), [], Stage.STARTING),
        (GKE, marked("a", Stage.STOPPING, 1000), [], "released"),
        (GKE, marked("a", Stage.STOPPING, 1000, handle="operation"), [], None),
        (GKE, marked("a", Stage.STOPPING, 1000, handle="unanswered"), [], None),
        (GKE, marked("a", Stage.OFF), waiting(1), None),
        (GKE, marked("a", Stage.OFF, 1000, ready=True), [], "released"),
        (GKE, marked("a", Stage.OFF, 1000, ready=True, handle="operation"), [], None),
        (WEBHOOK, marked("a", Stage.STARTING, 200, answered=True, stop_asked=NOW - 260), [], None),
        (WEBHOOK, marked("a", Stage.STARTING, 850, answered=True, stop_asked=NOW - 910), [], "released"),
        (WEBHOOK, replace(marked("a", Stage.OFF), taints=(CILIUM,)), waiting(1), Stage.STARTING),
        (
            WEBHOOK,
            replace(marked("a", Stage.OFF), taints=(Taint("repair", "", "NoSchedule"),)),
            waiting(1),
            None,
        ),
        (WEBHOOK, marked("a", Stage.OFF), [], None),
        (WEBHOOK, marked("a", Stage.OFF, gpus={}), waiting(1), Stage.STARTING),
        ({**WEBHOOK, "maxNodes": 0}, marked("a", Stage.OFF), waiting(1), None),
        (WEBHOOK, marked("a", Stage.OFF, ready=True), [], "released"),
        (WEBHOOK, marked("a", Stage.STARTING, 10, answered=True), [], None),
        (WEBHOOK, marked("a", Stage.STARTING, 10, answered=True, went_down=True), [], "released"),
        (WEBHOOK, marked("a", Stage.STARTING, 10, answered=True, went_down=True, gpus={}), [], None),
        (
            WEBHOOK,
            marked("a", Stage.STARTING, 1000, answered=True, went_down=True, ready=False),
            [],
            Stage.OFF,
        ),
    ],
)
def test_the_next_stage_of_a_marked_node(pool, node, pods, stage):
    assert next_stage(view(pool, [node], pods)) == stage


def test_a_cloud_deletion_is_not_repeated_over_a_pod_and_a_hung_one_is_reported():
    snapshot = view(GKE, [marked("a", Stage.STOPPING, handle="unanswered")])
    assert plan(snapshot).steps == [Look("a")]
    assert list(map(type, plan(replace(snapshot, listings={"a": NodeContents((resident(),))})).steps)) == [
        Pause
    ]
    steps = plan(replace(snapshot, now=NOW + 1000)).steps
    assert [step.notice.reason for step in steps if isinstance(step, EmitEvent)] == ["RemovalStuck"]


@pytest.mark.parametrize(
    ("grace_ends", "step"),
    [(NOW + 20, Pause), (NOW - 1, CallProvider), (None, CallProvider)],
    ids=["evicted", "stuck", "done"],
)
def test_an_ended_pod_keeps_its_node_on_only_while_its_kubelet_may_yet_remove_it(grace_ends, step):
    pod = pod_of("web", "a", owner="ReplicaSet", phase="Succeeded")
    listing = NodeContents((NodePod(replace(pod, meta=replace(pod.meta, deleted=grace_ends))),))
    node = marked("a", Stage.STOPPING, ready=False)
    assert list(map(type, plan(view(GKE, [node], listings={"a": listing})).steps)) == [step]


def test_a_mark_from_a_newer_operator_is_left_alone():
    node = node_of("a", annotations={POWER_ANNOTATION: '{"stage": "Hibernating"}'}, unschedulable=True)
    assert not plan(view(WEBHOOK, [node], waiting(1))).steps


def test_the_largest_status_is_under_64_kib():
    labels = {f"example.com/{'k' * 60}{index}": "v" * 63 for index in range(300)}
    nodes = [node_of(f"{index:063}", labels=labels) for index in range(1000)]
    snapshot = view(GKE, nodes)
    snapshot = replace(snapshot, shape=learned_shape(snapshot))
    states = {node.name: ("Idle", "x" * 1000) for node in nodes}
    ready = replace(status.readiness(snapshot, PoolPlan([]), None), message="x" * 9000)
    result = status.reported(GPUMonitorStatus(), snapshot, states, ready, 1)
    result = status.with_actions(result, [(NOW, Event("Reason", "x" * 1000))] * 2 * MAX_ACTIONS)
    fault = Fault(node="n" * 63, gpu="g" * 113, metric="m" * 60, message="x" * 200, time=NOW)
    assert len(json.dumps(updated(result, faults=[fault] * MAX_FAULTS).to_json())) < 64 * 1024


def test_a_node_that_may_yet_go_down_is_not_waited_for():
    [step, _] = plan(view(WEBHOOK, [marked("a", Stage.STOPPING, 61, answered=True)], waiting(1))).steps
    assert step.mark.stop_asked == NOW - 61
    nodes = [marked("a", Stage.STARTING, answered=True, stop_asked=NOW - 61), marked("b", Stage.OFF)]
    assert plan(view(WEBHOOK, nodes, waiting(1))).steps[0].node.name == "b"


def test_damage_to_the_last_node_is_not_taken_for_the_pools_shape():
    shape = learned_shape(view(GKE, [node_of("a")]))
    damaged = node_of("a", {NVIDIA: 1}, taints=(Taint("amd-gpu-unhealthy", "", "NoSchedule"),))
    assert learned_shape(view(GKE, [damaged], shape=shape)) == shape
    new_kind = replace(damaged, meta=replace(damaged.meta, created=NOW - 300))
    assert learned_shape(view(GKE, [new_kind], shape=shape)).allocatable[NVIDIA] == 1


def test_a_machine_that_does_not_join_holds_up_no_other_pool():
    assert plan(view(TEMPLATE, inventory=Inventory(1, starting=1))).promised
    assert not plan(view(TEMPLATE, inventory=Inventory(1, starting=1), not_joining=True)).promised
