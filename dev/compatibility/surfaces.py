"""Reads from the code what users and running pods depend on, as named entries with a few facts each."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any
from unittest import mock

import click
import yaml
from prometheus_client.metrics import MetricWrapperBase

from dev.cluster.operators import CHART
from trainwarden.api import gpumonitor, names, trainingjob
from trainwarden.api.base import Json
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.schema import root_schema
from trainwarden.cli.main import main
from trainwarden.collector import metrics as worker_metrics
from trainwarden.collector.attempt import AttemptCounters
from trainwarden.collector.links import LinkMeter
from trainwarden.collector.measurements import MeasurementTracker
from trainwarden.collector.traffic import TrafficMeter
from trainwarden.controllers.job.metrics import JobMetrics
from trainwarden.controllers.monitor.metrics import GPU_LABELS, PER_GPU, MonitorMetrics
from trainwarden.manifests.environment import variables
from trainwarden.model.local_data import LocalData
from trainwarden.model.power import PowerState
from trainwarden.protocol import (
    commands,
    delivery,
    layout,
    measurements,
    news,
    requests,
    shared_files,
    stacks,
    state,
    waits,
)
from trainwarden.runtime import metrics as operator_metrics

Entries = Iterator[tuple[str, Json]]

_NOT_FACTS = ("description", "properties", "items", "additionalProperties", "x-kubernetes-validations")


def crds() -> Entries:
    for definition in (trainingjob.DEFINITION, gpumonitor.DEFINITION):
        spec = definition["spec"]
        served = [each["name"] for each in spec["versions"] if each["served"]]
        yield definition["metadata"]["name"], {"scope": spec["scope"], "versions": served, **spec["names"]}
        yield from fields(spec["names"]["kind"], root_schema(definition))


def fields(path: str, schema: Json) -> Entries:
    facts = {keyword: value for keyword, value in schema.items() if keyword not in _NOT_FACTS}
    if rules := schema.get("x-kubernetes-validations"):
        facts["rules"] = [rule["rule"] for rule in rules]
    yield path, facts
    for name, field in schema.get("properties", {}).items():
        yield from fields(f"{path}.{name}", field)
    if isinstance(inner := schema.get("items") or schema.get("additionalProperties"), dict):
        yield from fields(f"{path}[]", inner)


def chart_values() -> Entries:
    def leaves(path: str, value: object) -> Entries:
        yield path, {"type": type(value).__name__}
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield from leaves(f"{path}.{key}", inner)

    for key, value in yaml.safe_load((CHART / "values.yaml").read_text()).items():
        yield from leaves(key, value)


def chart_schema() -> Entries:
    schema = json.loads((CHART / "values.schema.json").read_text())
    for name, shared in schema.pop("definitions").items():
        yield from fields(f"#{name}", shared)
    del schema["title"], schema["$schema"]
    yield from fields("values", schema)


def metrics() -> Entries:
    nothing: Any = mock.MagicMock()
    families: list[Any] = [*JobMetrics(nothing).collect(), *MonitorMetrics(nothing, nothing, {}).collect()]
    for family in families:
        yield _metric(family.name, family.type, family._labelnames)
    for name in PER_GPU:
        yield _metric(f"trainwarden_gpu_{name}", "gauge", GPU_LABELS)
    for own in vars(operator_metrics).values():
        if isinstance(own, MetricWrapperBase):
            yield _metric(own._name, str(own._type), own._labelnames)
    text = _every_worker_series()
    for name, kind, label in re.findall(r"# TYPE (\S+) (\w+)\n\1(?:\{(\w+)=)?", text):
        yield _metric(name.removesuffix("_total"), kind, [label] if label else [])


def _metric(name: str, kind: str, labels: Any) -> tuple[str, Json]:
    return name + ("_total" if kind == "counter" else ""), {"type": kind, "labels": sorted(labels)}


def _every_worker_series() -> str:
    measuring = MeasurementTracker(TrafficMeter(), LinkMeter(list), [])
    measuring.workload.seconds_in = {"compute": 1}
    measuring.recent = measurements.Measurements(
        ranks=(measurements.Split(),),
        links=(measurements.Link(),),
        volumes=(measurements.VolumeUsage("/data"),),
    )
    measuring.peers = {""}
    measuring.model.reported = {"own": 1}
    family = worker_metrics._family
    # A series is left out while its value is unknown.
    with mock.patch.object(
        worker_metrics, "_family", lambda name, text, values: family(name, text, dict.fromkeys(values, 1))
    ):
        return worker_metrics.render(state.WorkerState(), AttemptCounters(), measuring).decode()


def cli() -> Entries:
    for name, command in {"": main, **main.commands}.items():
        path = f"trainwarden {name}".strip()
        yield path, {"required": [each.opts[-1] for each in command.params if each.required]}
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        for position, argument in enumerate(arguments, start=1):
            yield f"{path} ${position}", {"name": argument.name}
        for option in (each for each in command.params if isinstance(each, click.Option)):
            yield from ((f"{path} {flag}", _option(option)) for flag in option.opts + option.secondary_opts)


def _option(option: click.Option) -> Json:
    facts: Json = {"type": "flag" if option.is_flag else option.type.name}
    if isinstance(option.type, click.Choice):
        facts["enum"] = list(option.type.choices)
    if option.envvar:
        facts["variables"] = [option.envvar]
    if not option.is_flag and isinstance(option.default, str | int | float):
        facts["default"] = str(option.default).replace(version("trainwarden"), "VERSION")
    return facts


def pod_protocol() -> Entries:
    for module in (names, layout, commands, delivery, requests, news, state, measurements, stacks, waits):
        for name, value in vars(module).items():
            path = f"{module.__name__.rpartition('.')[2]}.{name}"
            if name.isupper() and name[0] != "_" and not isinstance(value, names.Kind | frozenset):
                yield path, {"maximum": value} if name.startswith("MAX_") else {"value": str(value)}
    messages: list[Any] = [state.WorkerState, commands.Command, requests.PodRequest]
    kinds = (each for module in (measurements, waits) for each in vars(module).values())
    messages += [each for each in kinds if isinstance(each, type) and dataclasses.is_dataclass(each)]
    for message in messages:
        for field in dataclasses.fields(message):
            kind = field.type.__name__ if isinstance(field.type, type) else str(field.type)
            yield f"{message.__name__}.{field.name}", {"type": re.sub(r"(\w+\.)+(?=\w)", "", kind)}
    for position, name in enumerate(shared_files.ProcessStats._fields):
        yield f"ProcessStats.{name}", {"position": position}
    for stored in (PowerState, LocalData):
        for name, info in stored.model_fields.items():
            yield f"{stored.__name__}.{info.alias or name}", {}
    yield "news", {"value": news.encode("UID").decode()}
    for framework in ("PyTorch", "TensorFlow", "JAX"):
        given = {"framework": framework, "accelerators": [{"vendor": "CPU"}], "checkpoints": {"size": "1Gi"}}
        env = variables("job", TrainingJobSpec.model_validate(given), ["a", "b"], 1)
        yield f"trainer of {framework}", {"variables": [variable["name"] for variable in env]}


SURFACES: dict[str, Callable[[], Entries]] = {
    "crds": crds,
    "chart-values": chart_values,
    "chart-schema": chart_schema,
    "metrics": metrics,
    "cli": cli,
    "pod-protocol": pod_protocol,
}


def current(surface: str) -> dict[str, Json]:
    """As it would be read back from a record."""
    return dict(json.loads(json.dumps(dict(SURFACES[surface]()))))
