"""What the controllers of both kinds share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from trainwarden.api.names import NODES
from trainwarden.clients.kube import Kube
from trainwarden.controllers.dra_cache import DraCache
from trainwarden.controllers.pod_store import PodStore
from trainwarden.model.cluster import Node
from trainwarden.model.evidence import Evidence
from trainwarden.runtime.events import EventRecorder
from trainwarden.runtime.store import Store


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
    pods: PodStore = field(default_factory=PodStore)
    evidence: EvidenceStore = field(default_factory=EvidenceStore)
    job_namespaces: Sequence[str] = ()  # where it serves TrainingJobs; none means all

    @cached_property
    def dra(self) -> DraCache:
        return DraCache(self.nodes, self.pods)

    @cached_property
    def events(self) -> EventRecorder:
        return EventRecorder(self.kube)
