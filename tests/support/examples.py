"""The manifests under examples/, as kubectl would send them."""

import math

import yaml

from dev import REPO
from dev.host.processes import run
from dev.toolchain import tools
from trainwarden.api.job_status import Target
from trainwarden.api.trainingjob import parse_training_job
from trainwarden.manifests import children
from trainwarden.manifests.pod import JobInputs, PodSettings

EXAMPLES = REPO / "examples"


def shipped(name, changes=None):
    """The objects of a file or a kustomize folder, with some text replaced in all but their scripts."""
    path = EXAMPLES / name
    text = run([tools.program("kubectl"), "kustomize", path]) if path.is_dir() else path.read_text()
    objects = list(yaml.safe_load_all(text))
    scripts = [obj for obj in objects if obj["kind"] == "ConfigMap"]
    text = yaml.safe_dump([obj for obj in objects if obj not in scripts], width=math.inf)
    for old, new in (changes or {}).items():
        assert old in text, f"examples/{name} does not say {old!r}"
        text = text.replace(old, new)
    return scripts + yaml.safe_load(text)


def named(objects, kind, name):
    [found] = [obj for obj in objects if (obj["kind"], obj["metadata"]["name"]) == (kind, name)]
    return found


def jobs_made_from(objects, namespace="default"):
    """The Job that the operator would make for each accelerator of each TrainingJob."""
    stored = [
        parse_training_job(obj | {"metadata": obj["metadata"] | {"namespace": namespace, "uid": "0"}})
        for obj in objects
        if obj["kind"] == "TrainingJob"
    ]
    return [
        children.job(JobInputs(job.meta, job.spec, PodSettings("operator"), Target(choice=choice), "job-1"))
        for job in stored
        for choice in range(len(job.spec.accelerators))
    ]


def hurried_monitor(name, prometheus_url, changes=None):
    """A shipped GPUMonitor that reads this Prometheus every second."""
    [monitor] = shipped(name, {"http://prometheus.monitoring:9090": prometheus_url, **(changes or {})})
    monitor["spec"] |= {"interval": "1s", "idle": {"for": "3s"}}
    monitor["spec"]["prometheus"]["staleAfter"] = "10s"
    return monitor
