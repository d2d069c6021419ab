"""Installs with Helm as the manual says, and builds the job that its pages end with."""

import json

import yaml

from dev import REPO
from dev.cluster.operators import CHART, NAME, image_values
from dev.host.processes import run
from dev.toolchain import images, tools


def helm(api, *arguments, program="helm@4"):
    target = [f"--kubeconfig={api.kubeconfig}", f"--namespace={NAME}"]
    return run([tools.program(program), *target, *arguments], timeout=300)


def install(api, *flags, program="helm@4", chart=CHART, image=images.OPERATOR, **values):
    """Or upgrades. Returns what Helm prints."""
    settings = [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]
    settings += [f"--set=image.{key}={value}" for key, value in image_values(image).items()]
    command = ["upgrade", "--install", NAME, chart, "--create-namespace", "--wait", "--timeout=2m"]
    return helm(api, *command, *flags, *settings, program=program)


def first_job(name="first", **spec):
    """In an image that the local cluster has."""
    job = yaml.safe_load((REPO / "deploy/first-job/job.yaml").read_text())
    job["metadata"]["name"] = name
    job["spec"] |= {"image": images.BASE, **spec}
    return job
