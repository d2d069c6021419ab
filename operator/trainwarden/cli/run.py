"""`trainwarden run`: the operator."""

import asyncio
import contextlib
import gc
import logging
import signal
import sys
from importlib.metadata import version

import click

from trainwarden.cli.options import checked_namespace


def _namespaces(_context: click.Context, _option: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(checked_namespace(name, "; repeat the option for each") for name in dict.fromkeys(names))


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
    "--watch-namespace",
    "job_namespaces",
    multiple=True,
    callback=_namespaces,
    help="Serve TrainingJobs only there; may be repeated. Nodes and pods are still watched everywhere.",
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
    help="TCP for probes and metrics; UDP for notifications from pods.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="The lowest level to log.",
)
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="With json, one object a line."
)
def run(
    *,
    context: str | None,
    namespace: str,
    job_namespaces: tuple[str, ...],
    image: str,
    image_pull_policy: str,
    cuda_runtime_class: str,
    rocm_runtime_class: str,
    address: str,
    port: int,
    log_level: str,
    log_format: str,
) -> None:
    """Run the operator, in a cluster or against the current kubeconfig."""
    # Until kopf catches it. PID 1 would ignore it, and might go on to lead from a pod that is being deleted.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    from kubernetes.aio.config import ConfigException

    from trainwarden.api.vendors import Vendor
    from trainwarden.controllers import handlers
    from trainwarden.controllers.operator import Settings, connect
    from trainwarden.manifests.pod import PodSettings
    from trainwarden.runtime.access import AccessRegained, CannotStart
    from trainwarden.runtime.leader_election import LeadershipLost
    from trainwarden.sdk.connection import resolve_context

    _set_up_logging(log_level, log_format)
    _allow_many_sockets()
    context, _ = resolve_context(context)
    runtime_classes = {Vendor.CUDA: cuda_runtime_class, Vendor.ROCM: rocm_runtime_class}
    pods = PodSettings(image, image_pull_policy, runtime_classes)
    settings = Settings(namespace, pods, (address, port), context, job_namespaces)

    async def serve() -> None:
        async with connect(settings) as operator:
            await handlers.run(operator)

    gc.freeze()  # the libraries stay loaded, so no collection needs to scan them
    failure = ""
    try:
        asyncio.run(serve())
    except* ConfigException as errors:
        failure = f"no cluster to talk to; check KUBECONFIG: {_first(errors)}"
    except* (CannotStart, AccessRegained, LeadershipLost, OSError) as errors:
        failure = str(_first(errors)) or repr(_first(errors))
    # Raised within `except*`, early Python 3.11 would wrap it in a group, which click does not catch.
    if failure:
        raise click.ClickException(failure)


def _allow_many_sockets() -> None:
    """A container may start with a limit of 1,024 files, and more collectors can be asked at once."""
    import resource  # Windows, where the plugin also runs, has none

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):  # macOS states a limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _set_up_logging(level: str, style: str) -> None:
    import kopf

    if style == "json":
        kopf.configure(quiet=True, log_format=kopf.LogFormat.JSON)
        logging.getLogger("asyncio").propagate = True  # kopf mutes it
    else:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.captureWarnings(True)
    logging.getLogger("trainwarden").setLevel(level.upper())


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
