"""The dashboard of the fleet: idle GPUs, pools and goodput."""

from dev.generate.grafana import Dashboard, Panel, Query, Variable
from dev.generate.job_dashboard import JOB

_MONITORS = 'monitor=~"$monitor"'
_NAMESPACES = 'namespace=~"$namespace"'
_JOB_NAME = "{{namespace}}/{{trainingjob}}"
_TO_JOB = (
    f"/d/{JOB.uid}?var-namespace=${{__field.labels.namespace}}"
    "&var-trainingjob=${__field.labels.trainingjob}"
)


def _monitors(name: str, by: str) -> str:
    return f"max by (monitor, {by}) (trainwarden_{name}{{{_MONITORS}}})"


def _jobs(name: str, by: str = "", matchers: str = "") -> str:
    labels = ", ".join(filter(None, ["namespace, trainingjob", by]))
    return f"max by ({labels}) (trainwarden_job_{name}{{{_NAMESPACES}{matchers}}})"


_GPUS = _monitors("monitor_gpus", "state")
_HELD = f"sum(max by (monitor) (trainwarden_monitor_allocated_gpus{{{_MONITORS}}}))"
_UTILIZATION = f"trainwarden_gpu_utilization_ratio{{{_MONITORS}}}"
_POD_UTILIZATION = (
    "avg by (namespace, workload_pod) (avg_over_time("
    f'trainwarden_gpu_utilization_ratio{{{_MONITORS},{_NAMESPACES},workload_pod!=""}}[10m]))'
)
_IDLE_HOURS = (
    f"sum by (monitor) (increase(trainwarden_monitor_idle_gpu_seconds_total{{{_MONITORS}}}[$__range])) / 3600"
)
_TRAINING = _jobs("time_seconds", "activity", ',activity="training"')
_OUT_OF_QUEUE = _jobs("time_seconds", "activity", ',activity!="queued"')
_ATTEMPTS_ENDED = f"increase(trainwarden_job_attempts_ended_total{{{_NAMESPACES}}}[$__range])"
_LOST_HOURS = f"{_jobs('lost_gpu_seconds')} / 3600"

_SUMMARY = [
    Panel("GPUs powered on", "none", [Query(f"sum({_GPUS})")], kind="value"),
    Panel("GPUs allocated", "none", [Query(_HELD)], kind="value"),
    Panel("Mean utilisation", "percentunit", [Query(f"avg({_UTILIZATION})")], kind="value"),
    Panel("Idle GPU-hours", "short", [Query(f"sum({_IDLE_HOURS})")], "In the time range.", kind="value"),
    Panel(
        "Goodput",
        "percentunit",
        [Query(f"sum({_TRAINING}) / sum({_OUT_OF_QUEUE})")],
        "Training time as a share of all time not spent queued, over all existing TrainingJobs.",
        kind="value",
    ),
    Panel(
        "GPU-hours lost",
        "short",
        [Query(f"sum({_LOST_HOURS})")],
        "Spent on start-up, stalls, restarts and repeated work, over all existing TrainingJobs.",
        kind="value",
    ),
]

_IDLE = [
    [
        Panel("GPUs by state", "none", [Query(f"sum by (state) ({_GPUS})", "{{state}}")], kind="stack"),
        Panel("Idle GPU-hours by monitor", "short", [Query(_IDLE_HOURS, "{{monitor}}")], kind="bars"),
    ],
    [
        Panel("Utilisation by node", "percentunit", [Query(f"avg by (node) ({_UTILIZATION})", "{{node}}")]),
        Panel(
            "Pods with the lowest GPU utilisation",
            "percentunit",
            [Query(f"bottomk(10, {_POD_UTILIZATION})", "{{namespace}}/{{workload_pod}}")],
            "Over the last 10 minutes.",
            kind="bars",
        ),
    ],
]

_POOLS = [
    Panel(
        "Nodes by state",
        "none",
        [Query(f"{_monitors('monitor_nodes', 'state')} > 0", "{{monitor}} {{state}}")],
        kind="stack",
    ),
    Panel(
        "GPUMonitor conditions",
        "bool",
        [Query(_monitors("monitor_condition", "condition"), "{{monitor}} {{condition}}")],
    ),
    Panel(
        "Faulty GPUs",
        "none",
        [Query(f"sum by (monitor) (1 - {_monitors('gpu_healthy', 'node, gpu')})", "{{monitor}}")],
    ),
]

_GOODPUT = [
    [
        Panel(
            "Jobs with the lowest goodput",
            "percentunit",
            [Query(f"bottomk(10, {_jobs('goodput_ratio')})", _JOB_NAME)],
            kind="bars",
            link=_TO_JOB,
        ),
        Panel(
            "Jobs that lost the most GPU-hours",
            "short",
            [Query(f"topk(10, {_LOST_HOURS})", _JOB_NAME)],
            kind="bars",
            link=_TO_JOB,
        ),
    ],
    [
        Panel(
            "Jobs by phase",
            "none",
            [Query(f"sum by (phase) ({_jobs('phase', 'phase')})", "{{phase}}")],
            kind="stack",
        ),
        Panel(
            "Jobs by diagnosis",
            "none",
            [Query(f"sum by (cause) ({_jobs('diagnosis', 'cause')})", "{{cause}}")],
            kind="stack",
        ),
        Panel(
            "Why attempts ended",
            "none",
            [Query(f"round(sum by (reason) ({_ATTEMPTS_ENDED}))", "{{reason}}")],
            "In the time range.",
            kind="bars",
        ),
    ],
]

FLEET = Dashboard(
    uid="trainwarden-fleet",
    title="trainwarden / Fleet",
    since="24h",
    variables=[
        Variable("monitor", "trainwarden_monitor_gpus", many=True),
        Variable("namespace", "trainwarden_job_attempt", many=True),
    ],
    rows={"Summary": [_SUMMARY], "Idle GPUs": _IDLE, "Pools": [_POOLS], "Goodput": _GOODPUT},
)
