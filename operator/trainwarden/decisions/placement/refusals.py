"""Learns on which nodes the scheduler refuses a job although our count leaves room for it there.

The cause may be a volume's zone, a pod affinity or anything else that we do not model. A job must not
reserve such nodes, since it would never take them.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from trainwarden.decisions.placement.node_index import NodeIndex, NodeSet
from trainwarden.decisions.placement.requests import GpuRequest, PendingJob

# The scheduler tries a pod again after a back-off, which grows with the pod's wait to at most 10 s.
_MIN_PATIENCE, _MAX_PATIENCE = 3, 15
_PROBE_SECONDS = 3600


@dataclass(frozen=True)
class Refusal:
    request: GpuRequest
    unbound_pods: int  # the fewest so far
    nodes: frozenset[str] = frozenset()
    why: str = ""
    doubted: frozenset[str] = frozenset()  # they are refused too, unless a pod is bound by the deadline
    deadline: float = math.inf
    probe_time: float = math.inf  # from then on, it reserves one node to learn whether the cause has gone


def taken_over(job: PendingJob, nodes: Iterable[str], now: float) -> Refusal | None:
    """For a job that an earlier operator had found refused. It reserves only one node, as a probe."""
    if not (job.was_refused and job.why_unschedulable and job.refused_since is not None):
        return None
    return Refusal(job.request, job.unbound_pods, frozenset(nodes), job.why_unschedulable, probe_time=now)


def refused_nodes(known: Refusal | None, index: NodeIndex) -> NodeSet:
    return index.named(known.nodes) if known else 0


def still_valid(known: Refusal | None, job: PendingJob) -> Refusal | None:
    """Another pod that got a node shows that something has changed."""
    has_progressed = known and job.target and job.unbound_pods < known.unbound_pods
    return known if known and known.request == job.request and not has_progressed else None


def observe(
    known: Refusal | None, job: PendingJob, index: NodeIndex, group: NodeSet, room: NodeSet, now: float
) -> Refusal | None:
    """For a job whose pods wait for a node of `group`, though there is room for one on those of `room`."""
    if not (known or room):
        return None
    known = known or Refusal(job.request, job.unbound_pods)
    refused, is_probing = index.named(known.nodes), now >= known.probe_time
    if not (room := room if is_probing else room & ~refused):
        return replace(known, doubted=frozenset(), deadline=math.inf)
    if not (doubted := index.named(known.doubted) & room):
        waited = math.inf if job.refused_since is None else now - job.refused_since
        patience = min(max(waited + 2, _MIN_PATIENCE), _MAX_PATIENCE)
        return replace(known, doubted=index.names(room), deadline=now + patience)
    if now < known.deadline:
        return replace(known, doubted=index.names(doubted))
    # After a probe its other choices get another try too, since it has no pods that ask for those.
    nodes = index.names((refused & group if is_probing else refused) | doubted)
    believed = Refusal(
        job.request, known.unbound_pods, nodes, job.why_unbound, probe_time=now + _PROBE_SECONDS
    )
    return observe(believed, job, index, group, room, now)
