"""`trainwarden run`: the operator."""

import asyncio
import logging
from importlib.metadata import version

import click


@click.command(context_settings={"show_default": True})
@click.option("--context", help="The kubeconfig context, instead of the current one.")
@click.option(
    "--namespace",
    envvar="TRAINWARDEN_NAMESPACE",
    default="default",
    show_envvar=True,
    help="Where its Lease and the GPUMonitors' Secrets are.",
)
@click.option(
    "--image",
    envvar="TRAINWARDEN_IMAGE",
    default=f"trainwarden:{version('trainwarden')}",
    show_envvar=True,
    help="The trainwarden image, which training pods pull for the collector.",
)
@click.option(
    "--image-pull-policy",
    type=click.Choice(["Always", "IfNotPresent", "Never"]),
    default="IfNotPresent",
    help="The pull policy for that image.",
)
@click.option("--cuda-runtime-class", default="", help="The RuntimeClass of CUDA pods that name none.")
@click.option("--rocm-runtime-class", default="", help="The RuntimeClass of ROCm pods that name none.")
@click.option("--address", default="0.0.0.0", help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=8080,
    help="TCP for probes and metrics; UDP for news from pods.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="The least level to log.",
)
def run(
    *,
    context: str | None,
    namespace: str,
    image: str,
    image_pull_policy: str,
    cuda_runtime_class: str,
    rocm_runtime_class: str,
    address: str,
    port: int,
    log_level: str,
) -> None:
    """Run the operator, in a cluster or against the current kubeconfig."""
    from kubernetes.aio.config import ConfigException

    from trainwarden.api.vendors import Vendor
    from trainwarden.cli.kubeconfig import resolve
    from trainwarden.controllers import operator
    from trainwarden.controllers.leadership import LeadershipLost
    from trainwarden.manifests.pod import PodSettings

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("trainwarden").setLevel(log_level.upper())
    context, _ = resolve(context)
    runtime_classes = {Vendor.CUDA: cuda_runtime_class, Vendor.ROCM: rocm_runtime_class}
    pods = PodSettings(image, image_pull_policy, runtime_classes)
    try:
        asyncio.run(operator.run(operator.Settings(namespace, pods, (address, port), context)))
    except* ConfigException as errors:
        raise click.ClickException(f"no cluster to talk to; check KUBECONFIG: {_first(errors)}") from None
    except* (operator.CannotStart, LeadershipLost, OSError) as errors:
        raise click.ClickException(str(_first(errors))) from None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
