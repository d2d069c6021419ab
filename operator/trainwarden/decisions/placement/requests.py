"""What a pending job asks of the queue, and the queue's answer."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from trainwarden.api.base import Json
from trainwarden.api.job_reasons import JobReason
from trainwarden.api.job_spec import Accelerator
from trainwarden.api.job_status import ChosenAccelerator, Target
from trainwarden.api.meta import Key
from trainwarden.decisions.scheduling import selector_matches
from trainwarden.model.cluster import (
    REQUIRED,
    Demand,
    Resources,
    anti_affinity_terms,
    containers_of,
    gpus_in,
    pod_requests,
)

DEFAULT_SCHEDULER = "default-scheduler"


@dataclass(frozen=True)
class Option:
    """One entry of `accelerators`, with the requests and constraints that a worker then has."""

    choice: int  # its index
    accelerator: Accelerator
    demand: Demand
    quota_spec: Json = field(default_factory=dict)  # the part of its pod spec that quotas read
    scheduler: str = DEFAULT_SCHEDULER
    has_other_constraints: bool = False  # such as a pod affinity: only the scheduler can tell where it fits
    is_one_per_node: bool = False  # by one of those constraints
    may_claim: bool = True  # not if the template itself asks a device plugin for GPUs
    devices: str | None = None  # the type of DRA devices that it claims, on the nodes of one group

    @property
    def resource(self) -> str:
        """What it chiefly waits for."""
        return self.devices or self.accelerator.resource or "cpu"

    def claiming(self, devices: str | None) -> "Option":
        """The same, with its GPUs from DRA devices of that type."""
        if not devices:
            return self
        requests = self.renamed(self.demand.requests, devices)
        return replace(self, demand=replace(self.demand, requests=requests), devices=devices)

    def renamed(self, requests: Resources, resource: str) -> Resources:
        """With its GPUs under another name."""
        return {resource if name == self.accelerator.resource else name: n for name, n in requests.items()}

    @cached_property
    def node_filter(self) -> str:
        """Equal for options that suit the same nodes, whatever their images and requests."""
        wanted, demand = self.accelerator, self.demand
        hardware = [wanted.vendor, wanted.resource, wanted.models, wanted.min_memory, self.may_claim]
        text = json.dumps(
            [hardware, demand.node_selector, demand.node_terms, demand.tolerations], default=str
        )
        return hashlib.sha256(text.encode()).hexdigest()

    @staticmethod
    def from_pod(choice: int, accelerator: Accelerator, body: Json, template: Json) -> "Option":
        """`template` is the user's part of the pod's spec. We do not look up the claims that it names."""
        pod, labels = body["spec"], body["metadata"]["labels"]
        scheduler = pod.get("schedulerName") or DEFAULT_SCHEDULER
        ports = [port for each in containers_of(pod) for port in each.get("ports") or []]
        repels = anti_affinity_terms(pod)
        is_one_per_node = any(pod.get("hostNetwork") or port.get("hostPort") for port in ports) or any(
            selector_matches(term["labelSelector"], labels) for term in repels if term.get("labelSelector")
        )
        spreads, volumes = pod.get("topologySpreadConstraints") or [], template.get("volumes") or []
        constraints = [
            scheduler != DEFAULT_SCHEDULER,
            is_one_per_node,
            repels,
            ((pod.get("affinity") or {}).get("podAffinity") or {}).get(REQUIRED),
            *(pod.get(name) for name in ("schedulingGates", "resourceClaims", "nodeName")),
            *(each.get("whenUnsatisfiable") != "ScheduleAnyway" for each in spreads),
            *("persistentVolumeClaim" in each or "ephemeral" in each for each in volumes),
        ]
        quota_spec: Json = {
            part: [{k: each[k] for k in ("resources", "restartPolicy") if k in each} for each in containers]
            for part in ("initContainers", "containers")
            if (containers := pod.get(part))
        }
        if deadline := pod.get("activeDeadlineSeconds"):
            quota_spec["activeDeadlineSeconds"] = deadline
        demand, may_claim = Demand.from_pod_spec(pod), not gpus_in(pod_requests(template))
        return Option(
            choice, accelerator, demand, quota_spec, scheduler, any(constraints), is_one_per_node, may_claim
        )


class Priority(NamedTuple):
    class_name: str = ""
    value: int = 0
    preempts: bool = True


@dataclass(frozen=True)
class GpuRequest:
    """What a job needs. What is worked out for one request holds for an equal one."""

    digest: str  # of `options`
    options: tuple[Option, ...] = field(compare=False)
    workers: int = 1
    one_node: bool = False
    suspect_nodes: frozenset[str] = frozenset()  # nodes to avoid, unless it could never run without them
    priority: Priority = field(default_factory=Priority)
    volumes: tuple[str, ...] = ()  # the names of its PersistentVolumes


@dataclass(frozen=True)
class PendingJob:
    key: Key
    uid: str
    since: float
    request: GpuRequest
    target: Target | None = None  # of its Job, if it has one
    pods: int = 0  # those of that Job that exist
    old_pods: int = 0  # of an earlier Job, which are stopping
    has_old_pending_pod: bool = False  # one of those still asks the scheduler for a node
    unbound_pods: int = 0  # of its Job: those that have no node, or do not exist yet
    is_binding: bool = False  # they fit, and the scheduler is placing them right now
    refused_since: float | None = None  # the scheduler finds no node for one of them
    is_overlooked: bool = False  # another scheduler or a gate has them, which may never say why they wait
    why_unbound: str = field(default="", compare=False)  # it changes with every pod in the cluster
    was_refused: bool = False  # where we counted room for it, since it last had nodes
    why_unschedulable: str = ""  # if its status says that it is
    refused_by_quota: bool = False  # admission has refused one of them
    gated: bool = False  # they are kept from the scheduler for a preemption
    victims: frozenset[str] = frozenset()  # the UIDs of the jobs that its status says it preempts
    uses_kueue: bool = False  # Kueue decides when it runs
    backing_off: bool = False  # it has released its GPUs, and is backing off


class Victim(NamedTuple):
    key: Key
    uid: str


@dataclass(frozen=True, slots=True)
class Allocation:
    target: Target
    accelerator: ChosenAccelerator
    reason: JobReason | None = None  # why it waits
    shortage: str = ""
    position: int | None = None
    may_have_pods: bool = True  # otherwise they could take what an earlier job waits for
    blocked_by: Key | None = None  # that job, for those near the front
    refusal: str = ""  # why the scheduler has refused it, if it would fit otherwise
    victims: tuple[Victim, ...] = ()  # those that have yet to be stopped
    is_hopeless: bool = False  # no known node or pool could run it
    spares_lower_pods: bool = False  # the target avoids the nodes on which the scheduler would preempt

    @property
    def fits(self) -> bool:
        return self.reason is None

    @property
    def preempts(self) -> bool:
        return self.reason is JobReason.PREEMPTING


class Eviction(NamedTuple):
    """Tells a running job to make way."""

    uid: str
    job_name: str  # of the Job to give up. A later one is not meant.
    preemptor: Key
    priority: int  # the preemptor's
