"""The alert rules. Each drops the scrape's own labels, so that a change of leader does not fire it again."""

from trainwarden.api.base import Json
from trainwarden.protocol.layout import COLLECTOR_PORT

_JOB = "{{ $labels.namespace }}/{{ $labels.trainingjob }}"
_STATUS = "Run: kubectl trainwarden status -n {{ $labels.namespace }} {{ $labels.trainingjob }}"
_DESCRIBE = "Run: kubectl describe gpumonitor {{ $labels.monitor }}"
_STALL_ENDINGS = 'trainwarden_job_attempts_ended_total{reason="Stalled"}'


def _condition(name: str, value: int) -> str:
    return f'max by (monitor) (trainwarden_monitor_condition{{condition="{name}"}}) == {value}'


def _alert(
    name: str, expr: str, summary: str, advice: str, *, after: str = "", severity: str = "warning"
) -> Json:
    return {
        "alert": name,
        "expr": expr,
        **({"for": after} if after else {}),
        "labels": {"severity": severity, "service": "trainwarden"},
        "annotations": {"summary": summary, "description": advice},
    }


_JOBS = [
    # A stall that is restarted at once falls between two scrapes, and shows only in the counter.
    _alert(
        "TrainingJobStalled",
        "max by (namespace, trainingjob) (trainwarden_job_stalled) == 1"
        f" or max by (namespace, trainingjob) (increase({_STALL_ENDINGS}[10m])) > 0",
        f"TrainingJob {_JOB} is stalled, or was stopped for a stall in the last 10 minutes.",
        _STATUS,
    ),
    _alert(
        "TrainingJobDiverged",
        'max by (namespace, trainingjob) (trainwarden_job_diagnosis{cause="ModelDiverged"}) == 1'
        ' and on (namespace, trainingjob) trainwarden_job_phase{phase="Running"}',
        f"The model of TrainingJob {_JOB} has diverged, but the job is still running.",
        _STATUS,
    ),
    _alert(
        "WorkerMetricsMissing",
        'min by (namespace, trainingjob) (up{trainingjob!="",worker!=""}) == 0',
        f"Prometheus cannot scrape a worker of TrainingJob {_JOB}.",
        f"Allow Prometheus to reach TCP port {COLLECTOR_PORT} of the job's pods. Stalls are still detected.",
        after="10m",
    ),
]

_FLEET = [
    # No `for`: a node is Idle only after its GPUMonitor's whole idle window, 10 minutes unless set.
    _alert(
        "UnusedResources",
        'max by (monitor, node) (trainwarden_node_state{state="Idle"}) == 1',
        "The GPUs of node {{ $labels.node }} are idle.",
        "Give it work, or give GPUMonitor {{ $labels.monitor }} a pool that turns it off."
        " Run: kubectl trainwarden top",
    ),
    _alert(
        "GPUFault",
        "max by (monitor, node) (trainwarden_node_gpu_fault) == 1"
        " or min by (monitor, node) (trainwarden_gpu_healthy) == 0",
        "A GPU of node {{ $labels.node }} has a hardware fault.",
        f"Reset or replace it. {_DESCRIBE}",
        severity="critical",
    ),
    _alert(
        "GPUMetricsMissing",
        _condition("MetricsAvailable", 0),
        "GPUMonitor {{ $labels.monitor }} has no GPU readings, so it cannot detect idle nodes or faults.",
        _DESCRIBE,
        after="5m",
    ),
    _alert(
        "GPUMetricsMissing",
        'max by (monitor, node) (trainwarden_node_state{state="Unknown"}) == 1'
        " unless on (monitor, node) trainwarden_gpu_utilization_ratio"
        f" unless on (monitor) {_condition('MetricsAvailable', 0)}",
        "Node {{ $labels.node }} has no GPU readings.",
        f"Check the node and its exporter. {_DESCRIBE}",
        after="15m",
    ),
    _alert(
        "GPUPoolStuck",
        'max by (monitor, node, state) (trainwarden_node_state{state=~"Draining|Starting"}) == 1',
        "Node {{ $labels.node }} has been {{ $labels.state }} for over 20 minutes.",
        _DESCRIBE,
        after="20m",
    ),
    _alert(
        "GPUPoolStuck",
        f"{_condition('Ready', 0)} and on (monitor) {_condition('MetricsAvailable', 1)}",
        "GPUMonitor {{ $labels.monitor }} cannot turn its nodes off or on.",
        _DESCRIBE,
        after="15m",
    ),
    _alert(
        "TrainwardenOperatorDown",
        "absent(trainwarden_leader == 1)",
        "The trainwarden operator has no leader, or Prometheus does not scrape it.",
        "Running jobs continue, but no job is started or restarted, and no node is turned off or on. "
        "Run: kubectl trainwarden doctor",
        after="5m",
        severity="critical",
    ),
]

RULES = {
    "groups": [{"name": "trainwarden-jobs", "rules": _JOBS}, {"name": "trainwarden-fleet", "rules": _FLEET}]
}
