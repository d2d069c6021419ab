"""The dashboard of one job: rows for hardware, workload and model, and one that correlates them."""

from dev.generate.grafana import Dashboard, Panel, Query, Variable

_JOB = 'namespace="$namespace",trainingjob="$trainingjob"'
_WORKERS = f'{_JOB},worker=~"$worker"'
_WORKER = "worker {{worker}}"
_LINK = "worker {{worker}} to {{peer}}"
_GPU = "worker {{worker}} GPU {{gpu}}"
_GPU_CAVEAT = "Measured on the host. On a GPU, communication is a lower bound, and compute an upper bound."


def _job(name: str, by: str = "") -> str:
    return f"max {f'by ({by}) ' if by else ''}(trainwarden_job_{name}{{{_JOB}}})"


def _gpus(name: str) -> str:
    return f"max by (worker, gpu) (trainwarden_gpu_{name}{{{_WORKERS}}})"


def _workers(name: str, by: str = "worker") -> str:
    return f"max by ({by}) (trainwarden_worker_{name}{{{_WORKERS}}})"


def _rate(name: str, matchers: str = "") -> str:
    return f"rate(trainwarden_worker_{name}_total{{{_WORKERS}{matchers}}}[$__rate_interval])"


def _share(phase: str) -> str:
    return _rate("time_seconds", f',phase="{phase}"')


_SUMMARY = [
    Panel("Phase", "none", [Query(_job("phase", "phase"), "{{phase}}")], kind="label"),
    Panel(
        "Diagnosis",
        "none",
        [Query(_job("diagnosis", "cause"), "{{cause}}")],
        "`kubectl trainwarden status` shows the measurements behind it, and what to try.",
        kind="label",
    ),
    Panel("Step", "none", [Query(f"max({_workers('step')})")], kind="value"),
    Panel("Attempt", "none", [Query(_job("attempt"))], kind="value"),
    Panel("Goodput", "percentunit", [Query(_job("goodput_ratio"))], kind="value"),
    Panel("GPU-hours lost", "short", [Query(f"{_job('lost_gpu_seconds')} / 3600")], kind="value"),
]
_OVER_TIME = [
    Panel("Diagnosis over time", "none", [Query(_job("diagnosis", "cause"), "{{cause}}")], kind="stack"),
    Panel("Time by activity", "s", [Query(_job("time_seconds", "activity"), "{{activity}}")], kind="stack"),
]

_CORRELATIONS = [
    [
        Panel(
            "GPU utilisation vs. compute",
            "percentunit",
            [
                Query(f"avg({_gpus('utilization_ratio')})", "GPU utilisation"),
                Query(f"avg({_gpus('tensor_activity_ratio')})", "tensor activity"),
                Query(f"avg({_share('compute')})", "share of compute"),
            ],
            "A GPU that waits for a collective reads as busy. A gap between the lines is lost time.",
        ),
        Panel(
            "Step time vs. GPU temperature",
            "s",
            [
                Query(f"max({_workers('step_duration_seconds')})", "step time"),
                Query(f"max({_gpus('temperature_celsius')})", "hottest GPU", right_unit="celsius"),
            ],
            "Steps that slow down as the temperature rises suggest throttling.",
        ),
    ],
    [
        Panel(
            "Communication vs. traffic",
            "short",
            [
                Query(f"avg({_share('communication')})", "share of communication"),
                Query(f"sum({_rate('network_transmit_bytes')})", "sent between nodes", right_unit="Bps"),
            ],
            f"A rising share with flat traffic suggests a slow network. {_GPU_CAVEAT}",
        ),
        Panel(
            "Data wait vs. storage latency",
            "short",
            [
                Query(f"max({_share('data_wait')})", "share of data wait"),
                Query(f"max({_workers('storage_latency_seconds')})", "slowest volume", right_unit="s"),
            ],
            "If both rise, the storage is slow. If only the wait does, the data loader is.",
        ),
        Panel(
            "Loss vs. power",
            "short",
            [
                Query(f"avg({_workers('loss')})", "loss"),
                Query(f"sum({_gpus('power_watts')})", "power", right_unit="watt"),
            ],
            "Full power with a flat loss may be wasted.",
        ),
    ],
]

_HARDWARE = [
    [
        Panel("Utilisation", "percentunit", [Query(_gpus("utilization_ratio"), _GPU)]),
        Panel(
            "Tensor activity",
            "percentunit",
            [Query(_gpus("tensor_activity_ratio"), _GPU)],
            "Needs the exporter's profiling metrics.",
        ),
        Panel(
            "Memory",
            "bytes",
            [
                Query(_gpus("memory_used_bytes"), _GPU),
                Query(f"min({_gpus('memory_total_bytes')})", "capacity"),
            ],
        ),
    ],
    [
        Panel("Power", "watt", [Query(_gpus("power_watts"), _GPU)]),
        Panel("Temperature", "celsius", [Query(_gpus("temperature_celsius"), _GPU)]),
        Panel(
            "Throttled and faulty GPUs",
            "none",
            [
                Query(f"sum by (worker) ({_gpus('throttled')})", f"{_WORKER} throttled"),
                Query(f"sum by (worker) (1 - {_gpus('healthy')})", f"{_WORKER} faulty"),
            ],
        ),
    ],
]

_WORKLOAD = [
    [
        Panel("Step time", "s", [Query(_workers("step_duration_seconds"), _WORKER)]),
        Panel(
            "Step time breakdown",
            "percentunit",
            [Query(f"avg by (phase) ({_rate('time_seconds')})", "{{phase}}")],
            _GPU_CAVEAT,
            kind="stack",
        ),
        Panel(
            "Waiting for a CPU",
            "percentunit",
            [Query(_workers("cpu_wait_ratio"), _WORKER)],
            "Of the process that waits most, because of other load or a CPU limit.",
        ),
        Panel(
            "Storage latency",
            "s",
            [Query(_workers("storage_latency_seconds", "worker, volume"), _WORKER + " {{volume}}")],
        ),
    ],
    [
        Panel(
            "Time in collectives",
            "percentunit",
            [Query(f"min by (worker) ({_workers('collective_time_ratio', 'worker, rank')})", _WORKER)],
            "Of each worker's lowest rank. The rank that spends the least time in them arrives last.",
        ),
        Panel("Size of a step's collectives", "bytes", [Query(_workers("collective_step_bytes"), _WORKER)]),
        Panel(
            "Busiest links",
            "percentunit",
            [Query(f"topk(10, {_workers('peer_busy_ratio', 'worker, peer')})", _LINK)],
            "The share of the time with TCP data on its way.",
        ),
        Panel(
            "Longest round trips",
            "s",
            [Query(f"topk(10, {_workers('peer_round_trip_seconds', 'worker, peer')})", _LINK)],
        ),
    ],
    [
        Panel(
            "Traffic between nodes",
            "Bps",
            [
                Query(
                    f"max by (worker, fabric) ({_rate(f'network_{way}_bytes')})",
                    _WORKER + " {{fabric}} " + way,
                )
                for way in ("transmit", "receive")
            ],
            "Ethernet is all of the pod's traffic. RDMA needs hostNetwork, or a device of the pod's own.",
        ),
        Panel(
            "Traffic inside a node",
            "Bps",
            [
                Query(f"sum by (worker) ({_gpus(f'link_{way}_bytes_per_second')})", f"{_WORKER} {way}")
                for way in ("transmit", "receive")
            ],
            "NVLink or XGMI, where the exporter reports it.",
        ),
        Panel(
            "TCP retransmissions",
            "percent",
            [
                Query(
                    f"100 * max by (worker) ({_rate('tcp_retransmit_segments')}"
                    f" / ({_rate('tcp_transmit_segments')} > 0))",
                    _WORKER,
                )
            ],
        ),
        Panel("Time without progress", "s", [Query(_workers("quiet_seconds"), _WORKER)]),
    ],
]

_MODEL = [
    [
        Panel("Loss", "short", [Query(_workers("loss"), _WORKER)]),
        Panel("Gradient norm", "short", [Query(_workers("gradient_norm"), _WORKER)]),
        Panel("Learning rate", "sci", [Query(_workers("learning_rate"), _WORKER)]),
    ],
    [
        Panel("NaN or infinite readings", "none", [Query(_workers("non_finite_readings_total"), _WORKER)]),
        Panel(
            "Custom metrics",
            "short",
            [Query(_workers("reported", "worker, name"), "{{name}}, " + _WORKER)],
            "Other keys that the script writes to the progress file.",
        ),
    ],
]

JOB = Dashboard(
    uid="trainwarden-job",
    title="trainwarden / Job",
    since="3h",
    variables=[
        Variable("namespace", "trainwarden_job_attempt"),
        Variable("trainingjob", 'trainwarden_job_attempt{namespace="$namespace"}'),
        Variable("worker", f"trainwarden_worker_steps_total{{{_JOB}}}", many=True),
    ],
    rows={
        "Summary": [_SUMMARY, _OVER_TIME],
        "Correlations": _CORRELATIONS,
        "Hardware": _HARDWARE,
        "Workload": _WORKLOAD,
        "Model": _MODEL,
    },
)
