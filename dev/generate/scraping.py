"""Prometheus scrape configurations for the operator and the collectors."""

import re

from trainwarden.api.base import Json
from trainwarden.api.names import INDEX_LABEL, JOB_LABEL
from trainwarden.protocol.layout import COLLECTOR_PORT_NAME

# Training pods are untrusted: they must not flood Prometheus, or forge the operator's series.
_SAMPLE_LIMIT = 200
_WORKER_SERIES = "trainwarden_worker_.+"


def _meta(name: str) -> str:
    return "__meta_kubernetes_" + re.sub(r"\W", "_", name)


def _keep(source: str, regex: str) -> Json:
    return {"action": "keep", "source_labels": [source], "regex": regex}


def _copy(source: str, target: str) -> Json:
    return {"action": "replace", "source_labels": [_meta(source)], "target_label": target}


def _for_pod_monitor(steps: list[Json]) -> list[Json]:
    names = {"source_labels": "sourceLabels", "target_label": "targetLabel"}
    return [{names.get(key, key): value for key, value in step.items()} for step in steps]


_RUNNING = _keep(_meta("pod_phase"), "Running")
_WORKER_LABELS = [
    _RUNNING,
    _copy(f"pod_label_{JOB_LABEL}", "trainingjob"),
    _copy(f"pod_label_{INDEX_LABEL}", "worker"),
    _copy("pod_node_name", "node"),
]
_ONLY_WORKER_SERIES = [_keep("__name__", _WORKER_SERIES)]

# Part of a PodMonitor's spec. The Prometheus Operator adds `namespace` and `pod` itself.
WORKER_ENDPOINT = {
    "sampleLimit": _SAMPLE_LIMIT,
    "endpoint": {
        "port": COLLECTOR_PORT_NAME,
        "relabelings": _for_pod_monitor(_WORKER_LABELS),
        "metricRelabelings": _for_pod_monitor(_ONLY_WORKER_SERIES),
    },
}

PROMETHEUS = {
    "global": {"scrape_interval": "15s", "evaluation_interval": "15s"},
    "rule_files": ["rules.yaml"],
    "alerting": {"alertmanagers": [{"static_configs": [{"targets": ["alertmanager:9093"]}]}]},
    "scrape_configs": [
        {
            "job_name": "trainwarden-operator",
            "honor_labels": True,
            "kubernetes_sd_configs": [{"role": "pod", "namespaces": {"names": ["trainwarden"]}}],
            "relabel_configs": [
                _keep(_meta("pod_label_app.kubernetes.io/name"), "trainwarden"),
                _keep(_meta("pod_container_port_name"), "metrics"),
                _RUNNING,
            ],
        },
        {
            "job_name": "trainwarden-workers",
            "sample_limit": _SAMPLE_LIMIT,
            "kubernetes_sd_configs": [{"role": "pod", "selectors": [{"role": "pod", "label": JOB_LABEL}]}],
            "relabel_configs": [
                _keep(_meta("pod_container_port_name"), COLLECTOR_PORT_NAME),
                _copy("namespace", "namespace"),
                _copy("pod_name", "pod"),
                *_WORKER_LABELS,
            ],
            "metric_relabel_configs": _ONLY_WORKER_SERIES,
        },
    ],
}
