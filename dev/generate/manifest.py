"""deploy/install.yaml and deploy/tracer.yaml: the chart, rendered for those who install with kubectl."""

from pathlib import Path

import yaml

from dev import REPO
from dev.cluster.api import Object
from dev.cluster.operators import CHART, NAME, restricted_namespace
from dev.host.processes import run
from dev.toolchain import tools

PATH = REPO / "deploy/install.yaml"
TRACER_PATH = REPO / "deploy/tracer.yaml"

_NOTICE = "# Generated from charts/trainwarden by `make generate`. Do not edit."
_IMAGE_ANNOTATION = "trainwarden.dev/collector-image"


def write() -> None:
    PATH.write_text(render())
    TRACER_PATH.write_text(render_tracer())


def render(chart: Path = CHART) -> str:
    objects = _template(chart, "--set=crds.enabled=false,dashboards.enabled=false")
    return _dump([restricted_namespace(NAME), *objects], "Apply the CRDs first.")


def render_tracer(chart: Path = CHART) -> str:
    """For the oldest Kubernetes, whose way to name an AppArmor profile the newer ones take too."""
    only = ("--set=tracer.enabled=true", "--show-only=templates/tracer.yaml")
    objects = _template(chart, *only, "--kube-version=1.29.0")
    objects.sort(key=lambda each: each["kind"] != "Namespace")
    return _dump(objects, "Optional: see docs/tracing.md.")


def _template(chart: Path, *flags: str) -> list[Object]:
    text = run([tools.program("helm"), "template", NAME, chart, f"--namespace={NAME}", *flags])
    objects = [each for each in yaml.safe_load_all(text) if each]
    for each in objects:
        del each["metadata"]["labels"]["app.kubernetes.io/managed-by"]
        if each["kind"] == "Deployment":
            _name_image_in_annotation(each["spec"]["template"])
    return objects


def _dump(objects: list[Object], advice: str) -> str:
    text = yaml.safe_dump_all(objects, sort_keys=False, default_flow_style=None, width=110)
    return f"{_NOTICE} {advice}\n{text}"


def _name_image_in_annotation(pod: Object) -> None:
    """Kustomize can change an image there, but not within an argument."""
    [container] = pod["spec"]["containers"]
    container["args"].remove(f"--image={container['image']}")
    pod["metadata"]["annotations"][_IMAGE_ANNOTATION] = container["image"]
    source = {"fieldRef": {"fieldPath": f"metadata.annotations['{_IMAGE_ANNOTATION}']"}}
    container["env"] = [{"name": "TRAINWARDEN_IMAGE", "valueFrom": source}]
