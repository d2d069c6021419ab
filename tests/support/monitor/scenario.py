"""A pool's idle GPU node `a`, from the objects' bodies to the provider's calls, with default settings."""

from dataclasses import replace

from tests.support.monitor.pools import WEBHOOK
from tests.support.monitor.records import NVIDIA, snapshot_of, spec_of
from tests.support.monitor.rounds import ROWS
from trainwarden.api.names import LOCAL_DATA_ANNOTATION, POWER_ANNOTATION
from trainwarden.controllers.context import Context
from trainwarden.decisions.monitor.attribution import Locator
from trainwarden.decisions.monitor.observation import NOT_YET, observe
from trainwarden.decisions.monitor.queries import Query
from trainwarden.decisions.monitor.readings import Readings
from trainwarden.decisions.monitor.status import node_states
from trainwarden.decisions.pool import steps
from trainwarden.decisions.pool.lifecycle import after_call
from trainwarden.decisions.pool.plan import plan
from trainwarden.decisions.pool.storage import may_leave_data, with_data_of
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.local_data import local_data_of
from trainwarden.model.node_contents import NodeContents, NodePod, PersistentVolume
from trainwarden.model.pool_replies import Done, Inventory

START = 1_000_000


def node(name, gpus=None, labels=None, annotations=None):
    labels = {"kubernetes.io/hostname": name, **({"pool": "gpus"} if gpus else {}), **(labels or {})}
    status = {
        "allocatable": {"cpu": 64, "pods": 110, **(gpus or {})},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return Node.from_body(
        {"metadata": {"name": name, "labels": labels, "annotations": annotations}, "status": status}
    )


def pod(name, owner="ReplicaSet", phase="Running", on="a", container=None, metadata=None, **spec):
    version = "batch/v1" if owner == "Job" else "apps/v1"
    owners = [{"apiVersion": version, "kind": owner, "name": name, "uid": "owner", "controller": True}]
    return {
        "metadata": {"name": name, "namespace": "team", "uid": name, "ownerReferences": owner and owners}
        | (metadata or {}),
        "spec": {"nodeName": on, "containers": [{"name": "main", **(container or {})}], **spec},
        "status": {"phase": phase, "startTime": START},
    }


def volume(**source):
    spec = {"claimRef": {"namespace": "team", "name": "data"}, "capacity": {"storage": "1Gi"}, **source}
    return PersistentVolume.from_body({"metadata": {"name": "pv"}, "spec": spec})


class Scenario:
    def __init__(self, pool=WEBHOOK, pods=(), volumes=(), a=None, others=None, **spec):
        self.spec = spec_of(nodeSelector={"pool": "gpus"}, pool=pool, **spec)
        self.node, self.others = a or node("a", {NVIDIA: 2}), [node("cpu")] if others is None else others
        self.pods, self.volumes, self.annotated = list(pods), tuple(volumes), set()
        self.utilization, self.details, self.cards = "DCGM_FI_DEV_GPU_UTIL", {}, ["0", "1"]
        self.obeys, self.refusal, self.tracking_since = True, None, 0
        self.now, self.observation, self.pauses, self.calls, self.evicted = START, NOT_YET, {}, [], []

    def run(self, minutes=15):
        for _ in range(minutes * 2):
            self.now += 30
            self._read()
            self._node_contents, self._listed_pods = {}, {}
            while batch := plan(self.snapshot()).steps:
                self._take(batch)
        return self

    @property
    def reason(self):
        return node_states(snapshot := self.snapshot(), plan(snapshot))["a"][1]

    def stays_on(self, why):
        assert (self.calls, self.evicted) == ([], [])
        assert why in self.reason
        assert len(self.reason) <= 400, "the status would cut it short"
        return self

    def goes_off(self):
        assert self.calls == [(11, "off")], self.reason
        return self

    def annotate(self, annotations):
        merged = {**self.node.meta.annotations, **annotations}
        kept = {key: value for key, value in merged.items() if value}
        self.node = replace(self.node, meta=replace(self.node.meta, annotations=kept))
        return self

    def _cached(self):
        store = Context(None, "").pods
        for body in self.pods:
            store.put(body)
        return list(store)

    def _read(self):
        pods = self._cached()
        readings = Readings(self.spec, Locator([self.node], pods, {}, None), {"a"}, self.now)
        gpus = [
            {"Hostname": "a", "UUID": card, "gpu_id": card, "accelerator_id": card}
            for card in self.cards
            if self.node.ready
        ]
        samples = [{"metric": gpu, "values": [(self.now, "0")]} for gpu in gpus]
        readings.add_samples(Query("", *ROWS[self.utilization]), samples)
        for name, value in self.details.items():
            readings.add_details(
                Query("", *ROWS[name]), [{"metric": gpu, "value": (0, value)} for gpu in gpus]
            )
        self.observation = observe(self.spec, self.observation, readings, [], [self.node], pods, self.now)

    def snapshot(self):
        pods = self._cached()
        return snapshot_of(
            self.spec,
            [self.node, *self.others],
            self.observation,
            self.now,
            pods,
            inventory=Inventory(1),
            pauses=self.pauses,
            node_contents=self._node_contents,
            listed_pods=self._listed_pods,
            pending_writers=[
                p for p in pods if p.node == "a" and may_leave_data(p) and p.meta.uid not in self.annotated
            ],
            tracking_since=self.tracking_since,
        )

    def _take(self, batch):
        for step in batch:
            if not isinstance(step, steps.ListNode | steps.ListPods):
                self._node_contents, self._listed_pods = {}, {}
            match step:
                case steps.ListNode(name):
                    here = (NodePod.from_body(body) for body in self.pods if body["spec"]["nodeName"] == name)
                    self._node_contents[name] = NodeContents(tuple(here), self.volumes, refusal=self.refusal)
                case steps.ListPods():
                    self._listed_pods[step] = list(map(Pod.from_body, self.pods))
                case steps.AnnotateLocalData(pods):
                    before = local_data_of(self.node)
                    if (data := with_data_of(pods, self.volumes, before, self.spec.pool)) != before:
                        self.annotate({LOCAL_DATA_ANNOTATION: data.encode()})
                    self.annotated |= {each.meta.uid for each in pods}
                case steps.SetPower(_, power, annotations):
                    self.annotate({**annotations, POWER_ANNOTATION: power and power.encode()})
                    self.node = replace(self.node, unschedulable=bool(power))
                case steps.Pause(key):
                    self.pauses[key] = step
                case steps.Evict(_, pods):
                    self.evicted += [each.meta.name for each in pods]
                    self.pods = [body for body in self.pods if body["metadata"]["name"] not in self.evicted]
                case steps.CallProvider(_, power):
                    on = power.stage == "Starting"
                    self.calls.append(((self.now - START) // 60, "on" if on else "off"))
                    self._take(after_call(self.snapshot(), self.node, power, Done()))
                    if self.obeys:
                        self.node = replace(self.node, ready=on, ready_changed=self.now)
