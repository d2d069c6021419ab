"""What the controllers of both kinds share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from trainwarden.api.base import Json
from trainwarden.api.names import JOB_LABEL, NODES, PODS
from trainwarden.clients.kube import Kube
from trainwarden.model.cluster import HOSTNAME, Node, Pod, anti_affinity_terms, gpus_in, pod_requests
from trainwarden.model.evidence import Evidence
from trainwarden.runtime.events import EventRecorder
from trainwarden.runtime.store import Store


def _parse_relevant_pod(body: Json) -> Pod | None:
    """Our workers, whatever asks for GPUs, and what pools must know of. No selector can pick those out."""
    spec = body["spec"]
    ours = JOB_LABEL in (body["metadata"].get("labels") or {})
    if ours or spec.get("resourceClaims") or gpus_in(pod_requests(spec)):
        return Pod.from_body(body)
    if not spec.get("nodeName"):
        return None
    may_have_local_data = any(
        "hostPath" in each or "persistentVolumeClaim" in each for each in spec.get("volumes") or []
    )
    may_wait_for_power = body.get("status", {}).get("phase") == "Pending"
    excludes_other_nodes = any(term["topologyKey"] != HOSTNAME for term in anti_affinity_terms(spec))
    pod = Pod.from_body(body) if may_have_local_data or may_wait_for_power or excludes_other_nodes else None
    return pod if pod and (excludes_other_nodes or not pod.belongs_to_node) else None


class EvidenceStore:
    """What each GPUMonitor last measured, for the TrainingJob controller to read."""

    def __init__(self) -> None:
        self.expected_by = math.inf  # on the monotonic clock: when every monitor will have had a round
        self._rounds: dict[str, Evidence] = {}
        self._listeners: list[Callable[[Evidence | None, Evidence | None], None]] = []

    def rounds(self) -> list[Evidence]:
        """Expired ones too: that a monitor has gone quiet is worth knowing."""
        return list(self._rounds.values())

    def subscribe(self, listener: Callable[[Evidence | None, Evidence | None], None]) -> None:
        self._listeners.append(listener)

    def publish(self, monitor: str, evidence: Evidence | None) -> None:
        """None withdraws the evidence of a deleted monitor."""
        old = self._rounds.pop(monitor, None)
        if evidence:
            self._rounds[monitor] = evidence
        for listener in self._listeners:
            listener(old, evidence)


@dataclass(frozen=True)
class Context:
    kube: Kube
    namespace: str  # the operator's own: its Lease and the monitors' Secrets are there
    nodes: Store[Node] = field(default_factory=lambda: Store(NODES, Node.from_body))
    pods: Store[Pod] = field(default_factory=lambda: Store(PODS, _parse_relevant_pod))
    evidence: EvidenceStore = field(default_factory=EvidenceStore)
    job_namespaces: Sequence[str] = ()  # where it serves TrainingJobs; none means all

    @cached_property
    def events(self) -> EventRecorder:
        return EventRecorder(self.kube)
