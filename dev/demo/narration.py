"""`make demo`."""

import contextlib

from dev.cluster import base as clusters
from dev.cluster.monitoring import Prometheus
from dev.cluster.operators import HelmOperator
from dev.demo.story import Narrator, Story
from dev.fakes.hardware import GpuExporter, PowerWebhook
from dev.host import backend
from dev.host.processes import together
from dev.toolchain import images, tools

_INTRODUCTION = """
trainwarden restarts training jobs that hang, saves them before an eviction, and turns off idle GPU nodes.

Real here:  Kubernetes and its containers, the operator, Prometheus, PyTorch and the data.
Fakes:      the GPUs, their metrics exporter, and the power switch, which does stop and start the node.
            Training runs on the CPU.

The cluster is a temporary one of its own. Your kubeconfig is not used. Ctrl-C removes it all."""


def prepare() -> None:
    """Fetch and build all that the demo needs, side by side."""
    backend.chosen()  # fails before any download, if no cluster can run here
    together(
        clusters.prepare,
        lambda: images.archive(images.OPERATOR),
        lambda: tools.environment("pytorch"),
        lambda: tools.environment("transformers"),
        lambda: tools.program("prometheus"),
    )


def demo() -> None:
    print(_INTRODUCTION, flush=True)
    prepare()
    narrator = Narrator()
    narrator.chapter("1. Helm installs the operator")
    narrator.say(f"Starting Kubernetes {tools.KUBE_VERSION}, as a {backend.chosen()} cluster.")
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(clusters.cluster())
        gpus = stack.enter_context(GpuExporter(cluster.api))
        prometheus = stack.enter_context(Prometheus(cluster.state, [gpus.scrape_config]))
        power = stack.enter_context(PowerWebhook(cluster.switch))
        narrator.say(
            f"{cluster.cuda.name} is labelled as a CUDA node (H100) and {cluster.rocm.name} as a ROCm node "
            f"(MI300X). Prometheus reads their GPUs, at {prometheus.url}."
        )
        narrator.say("Installing charts/trainwarden.")
        cluster.load(images.OPERATOR)
        HelmOperator(cluster.api).install(images.OPERATOR, cluster.cuda.name)
        narrator.show(cluster.api, "get", "deployments", "--namespace=trainwarden")
        narrator.say("To look around from another terminal:")
        print(f"      export KUBECONFIG={cluster.kubeconfig} PATH={tools.program('kubectl').parent}:$PATH")
        Story(cluster, cluster.api, prometheus, power, narrator).tell()
    narrator.say(
        "Done, and the cluster is removed. To try this on your own, start at examples/digits/README.md."
    )
