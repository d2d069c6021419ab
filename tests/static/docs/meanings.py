"""Works out what a piece of YAML in the manual is part of."""

import re

import yaml

from dev.cluster.operators import CHART
from tests.support.jobs import training_job
from tests.support.monitor.objects import POOL, monitor
from trainwarden.api import gpumonitor, trainingjob
from trainwarden.api.schema import root_schema

VALUES = yaml.safe_load((CHART / "values.yaml").read_text())

_URL = "http://127.0.0.1:1"


def _fields(definition, part):
    return root_schema(definition)["properties"][part]["properties"].keys()


def _is_whole(document):
    return isinstance(document, dict) and "kind" in document and "apiVersion" in document


def file_named(snippet):
    """By a comment in its first line."""
    named = re.match(r"#.*?(\S+\.ya?ml)", snippet.text)
    return named[1] if named else ""


def as_manifest(snippet, document):
    """A whole manifest as it is, and a part of one set into the least that makes it whole; else None."""
    if _is_whole(document):
        return document if "metadata" in document else None  # such as a kustomization
    if not isinstance(document, dict) or file_named(snippet) or isinstance(document.get("image"), dict):
        return None
    fields = document["spec"] if set(document) == {"spec"} else document
    if fields.keys() <= _fields(trainingjob.DEFINITION, "spec"):
        return training_job(**fields)
    if fields.keys() <= _fields(gpumonitor.DEFINITION, "spec"):
        return monitor(_URL, **{"nodeSelector": POOL, **fields})
    if fields.keys() <= _fields(trainingjob.DEFINITION, "status"):
        return training_job() | {"status": fields}
    return None


def as_values(snippet, document):
    """What it gives to our chart, by itself or within a HelmChart or an Argo CD Application."""
    if _is_whole(document):
        spec = document.get("spec") or {}
        source = spec.get("source", spec)
        if "trainwarden" not in f"{source.get('chart')}{source.get('path')}":
            return {}
        helm = source.get("helm", {})
        text = spec.get("valuesContent") or helm.get("values", "")
        return helm.get("valuesObject") or yaml.safe_load(text) or {}
    if as_manifest(snippet, document) or not isinstance(document, dict):
        return {}
    return document if document.keys() <= VALUES.keys() or file_named(snippet) == "values.yaml" else {}


def unknown_values(values, known=VALUES, path=""):
    """An empty default is a map of the user's own keys, as are labels and resources."""
    for key, value in values.items():
        if not isinstance(known, dict) or key not in known:
            yield f"{path}{key}"
        elif isinstance(value, dict) and known[key] not in ({}, []) and key not in ("labels", "resources"):
            yield from unknown_values(value, known[key], f"{path}{key}.")
