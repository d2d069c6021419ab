"""deploy/install.yaml: the chart, rendered for those who install with kubectl."""

from pathlib import Path

import yaml

from dev import REPO
from dev.cluster.api import Object
from dev.cluster.operators import CHART, NAME, restricted_namespace
from dev.host.processes import run
from dev.toolchain import tools

PATH = REPO / "deploy/install.yaml"

_NOTICE = "# Generated from charts/trainwarden by `make generate`. Do not edit. Apply the CRDs first.\n"
_IMAGE_ANNOTATION = "trainwarden.dev/collector-image"


def render(chart: Path = CHART) -> str:
    without = "--set=crds.enabled=false,dashboards.enabled=false"
    text = run([tools.program("helm"), "template", NAME, chart, f"--namespace={NAME}", without])
    objects = [each for each in yaml.safe_load_all(text) if each]
    for each in objects:
        del each["metadata"]["labels"]["app.kubernetes.io/managed-by"]
        if each["kind"] == "Deployment":
            _name_image_in_annotation(each["spec"]["template"])
    everything = [restricted_namespace(NAME), *objects]
    return _NOTICE + yaml.safe_dump_all(everything, sort_keys=False, default_flow_style=None, width=110)


def _name_image_in_annotation(pod: Object) -> None:
    """Kustomize can change an image there, but not within an argument."""
    [container] = pod["spec"]["containers"]
    container["args"].remove(f"--image={container['image']}")
    pod["metadata"]["annotations"][_IMAGE_ANNOTATION] = container["image"]
    source = {"fieldRef": {"fieldPath": f"metadata.annotations['{_IMAGE_ANNOTATION}']"}}
    container["env"] = [{"name": "TRAINWARDEN_IMAGE", "valueFrom": source}]
