"""What the clouds say on a Node before they take it away, which is earlier than any SIGTERM."""

import re
from typing import NamedTuple

from trainwarden.model.cluster import Node

_AWS = "aws-node-termination-handler"
_CERTAIN_TAINTS = (
    "cloud.google.com/impending-node-termination",
    f"{_AWS}/spot-itn",
    f"{_AWS}/asg-lifecycle-termination",
)
_KARPENTER_TAINT = "karpenter.sh/disrupted"
_ADVISORY_TAINTS = (
    f"{_AWS}/rebalance-recommendation",
    f"{_AWS}/scheduled-maintenance",
    "remediator.kubernetes.azure.com/unschedulable",
    _KARPENTER_TAINT,
)
_GKE_MAINTENANCE = "cloud.google.com/active-node-maintenance"
_GKE_MAINTENANCE_TIME = "cloud.google.com/scheduled-maintenance-time"
_AZURE_EVENT = re.compile(r"Preempt|Terminate|Redeploy|Reboot")  # not Freeze, which is a pause of seconds
_LEAD_SECONDS = 600  # maintenance is announced days ahead
_SPOT_LABELS = {
    ("cloud.google.com/gke-spot", "true"): "gce",
    ("cloud.google.com/gke-preemptible", "true"): "gce",
    ("kubernetes.azure.com/scalesetpriority", "spot"): "azure",
    ("eks.amazonaws.com/capacityType", "SPOT"): "aws",
    ("karpenter.sh/capacity-type", "spot"): "aws",
}
_SPOT_WARNINGS = {"gce": 15, "azure": 30, "aws": 120}


class PreemptionNotice(NamedTuple):
    source: str  # the taint, label or condition on the Node
    is_certain: bool  # or else the node may yet stay
    save_at: float = 0


def notice_on(node: Node) -> PreemptionNotice | None:
    labels, taints = node.meta.labels, [taint.key for taint in node.taints]
    azure = _AZURE_EVENT.search(node.scheduled_event)
    if key := next((key for key in taints if key in _CERTAIN_TAINTS), None):
        return PreemptionNotice(f"taint {key}", True)
    if labels.get(_GKE_MAINTENANCE) == "ONGOING":
        return PreemptionNotice(f"label {_GKE_MAINTENANCE}", True)
    if azure:
        return PreemptionNotice(f"scheduled event {azure[0]}", azure[0] in ("Preempt", "Terminate"))
    # Karpenter does not evict our pods, so on a spot interruption they would get no SIGTERM at all.
    if _KARPENTER_TAINT in taints and node.meta.deleted and spot_warning_seconds(node):
        return PreemptionNotice(f"taint {_KARPENTER_TAINT}", True)
    if key := next((key for key in taints if key in _ADVISORY_TAINTS), None):
        return PreemptionNotice(f"taint {key}", False)
    if (moment := labels.get(_GKE_MAINTENANCE_TIME, "")).isdecimal():
        return PreemptionNotice(f"label {_GKE_MAINTENANCE_TIME}", False, int(moment) - _LEAD_SECONDS)
    return None


def is_being_preempted(node: Node) -> bool:
    notice = notice_on(node)
    return notice is not None and notice.is_certain


def spot_warning_seconds(node: Node) -> int | None:
    """How long a pod has, once the node is preempted. None unless it is a spot node."""
    for (label, value), cloud in _SPOT_LABELS.items():
        if node.meta.labels.get(label) == value:
            return _SPOT_WARNINGS.get(node.provider_id.partition(":")[0], _SPOT_WARNINGS[cloud])
    return None
