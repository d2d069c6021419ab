"""Checks the GPU nodes, their exporters, and that the jobs' collectors are reachable."""

from collections.abc import Iterator, Sequence

from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_status import Phase
from trainwarden.api.monitor_status import NodeState
from trainwarden.cli.plugin import dra
from trainwarden.cli.plugin.doctor.results import Finding, Results
from trainwarden.cli.plugin.dra import DraObjects
from trainwarden.cli.plugin.session import Session
from trainwarden.cli.plugin.terminal import name_some
from trainwarden.clients.kube import ApiError
from trainwarden.decisions.monitor.exporters import purpose_of
from trainwarden.decisions.placement.hardware import models_of
from trainwarden.decisions.reporting import count_of
from trainwarden.decisions.scheduling import has_labels
from trainwarden.model.cluster import Node
from trainwarden.protocol import layout, state

# Labels that say a GPU is installed, whether or not a device plugin offers it.
_GPU_PRESENT_LABELS = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/amd-gpu",
    "cloud.google.com/gke-accelerator",
)


async def check_nodes(session: Session) -> Results:
    objects = await dra.read(session)
    nodes = [node for node in objects.nodes(await session.nodes()) if not node.is_scaled_down]
    offering = [node for node in nodes if node.gpus]
    plugin = "Run the vendor's driver, and its device plugin or DRA driver, there: see its GPU Operator."
    if not_offering := [
        node.name
        for node in nodes
        if node.ready
        and not node.installed_gpus
        and any(node.meta.labels.get(label, "false") != "false" for label in _GPU_PRESENT_LABELS)
    ]:
        yield "Failed", f"Labelled as having GPUs, but offering none: {name_some(not_offering)}.", plugin
    if not offering:
        fix = f"Nothing, if the pools are at zero or jobs run on CPUs. Otherwise: {plugin}"
        yield "Warning", "No running node offers GPUs.", fix
    elif unnamed := [node.name for node in offering if not models_of(node, node.gpus)]:
        fix = (
            "Run GPU Feature Discovery or AMD's node labeller, or label it yourself, as in: "
            f"kubectl label node {unnamed[0]} accelerator=H100"
        )
        yield "Warning", f"No label names the GPU model of {name_some(unnamed)}; `models` needs one.", fix
    else:
        source = "Labels or devices" if any(node.devices for node in offering) else "Labels"
        yield "Passed", f"{source} name the GPU model of {name_some([node.name for node in offering])}.", None
    for result in _dra_results(nodes, objects):
        yield result


def _dra_results(nodes: Sequence[Node], objects: DraObjects) -> Iterator[Finding]:
    if with_devices := [node.name for node in nodes if node.devices]:
        count = count_of(sum(len(node.devices) for node in nodes), "GPU")
        yield "Passed", f"DRA drivers offer {count} on {name_some(with_devices)}.", None
    needed = {gpu.type.device_class for node in nodes for gpu in node.devices}
    if objects.classes is not None and (missing := needed - {each.meta.name for each in objects.classes}):
        fix = "Install the DRA driver's chart again, which has it. Until then no job can claim those GPUs."
        yield "Failed", f"There is no DeviceClass {name_some(sorted(missing))}.", fix
    if tainted := [f"{node.name}/{gpu.name}" for node in nodes for gpu in node.devices if gpu.tainted]:
        fix = "See why with: kubectl get resourceslices --output yaml; kubectl get devicetaintrules"
        yield "Warning", f"Jobs avoid these GPUs, which are tainted: {name_some(tainted)}.", fix
    if twice := [node.name for node in nodes if node.has_both_mechanisms]:
        fix = "Run only one of them on a node, or two pods can get the same GPU. Jobs use the device plugin."
        yield "Warning", f"A device plugin and a DRA driver both offer the GPUs of {name_some(twice)}.", fix


async def check_exporters(session: Session) -> Results:
    monitors = await session.monitors()
    for monitor in monitors:
        name, status = monitor.meta.name, monitor.status
        failing = [each for each in status.conditions if each.status == "False"]
        if status.observed_generation != monitor.meta.generation:
            yield "Warning", f"GPUMonitor {name} is not reconciled yet.", "Check that the operator runs."
        elif failing:
            fix = f"Correct that, or the spec: kubectl edit gpumonitor {name}"
            yield "Failed", f"GPUMonitor {name}: {failing[0].reason}: {failing[0].message}", fix
        elif status.exporters:
            yield "Passed", f"GPUMonitor {name} reads {name_some(status.exporters)} through Prometheus.", None
        else:
            yield "Warning", f"GPUMonitor {name} has read no GPU yet.", "Check that its nodeSelector matches."
        if status.missing_metrics:
            lacking = "; ".join(f"{each}, {purpose_of(each)}" for each in status.missing_metrics)
            fix = "Switch them on in the exporter (dcgm-exporter's counters file), and do not drop them."
            yield "Warning", f"Prometheus lacks these for GPUMonitor {name}: {lacking}.", fix
        unknown = [node for node in status.nodes if node.state == NodeState.UNKNOWN]
        if unknown and not failing:
            names = name_some([node.name for node in unknown])
            message = f"GPUMonitor {name} has nodes in state Unknown: {names}. {unknown[0].reason}"
            yield "Warning", message, "If this persists, check that an exporter runs there and is scraped."
    selectors = [monitor.spec.node_selector for monitor in monitors if monitor.spec]
    if unwatched := [
        node.name
        for node in await dra.nodes_with_devices(session)
        if node.gpus and not any(has_labels(node.meta.labels, each) for each in selectors)
    ]:
        fix = "Create one with spec.prometheus.url, to get GPU readings. Stall detection does not need it."
        yield "Warning", f"No GPUMonitor watches {name_some(unwatched)}.", fix
    elif not monitors:
        yield "Skipped", "There is no GPUMonitor, and no GPU node for one to watch.", None


async def check_collectors(session: Session) -> Results:
    jobs = await session.jobs(session.namespace)
    running = [
        job
        for job in jobs
        if job.status.phase is Phase.RUNNING and job.status.placement and job.status.placement.collector
    ]
    if not running:
        yield "Skipped", f"No job with a collector runs in namespace {session.namespace}.", None
        return
    allow = f"Allow TCP port {layout.COLLECTOR_PORT} of training pods in network policies and firewalls"
    if unreachable := [
        job.meta.name
        for job in running
        if (progressing := job.status.condition(JobCondition.PROGRESSING))
        and progressing.reason == JobReason.COLLECTOR_UNREACHABLE
    ]:
        yield "Failed", f"The operator cannot reach {name_some(unreachable)}.", f"{allow}, from the operator."
    else:
        yield "Passed", f"The operator reaches {name_some([job.meta.name for job in running])}.", None
    for worker in (await session.workers(running[0]))[:1]:
        try:
            await session.proxy_get(
                worker.pod.meta, layout.COLLECTOR_PORT, layout.STATE_PATH, state.MAX_BYTES
            )
        except ApiError as error:
            if error.status == 403:
                raise
            message = f"The API server cannot reach pod {worker.pod.meta.name}, as `status` needs: {error}"
            yield "Warning", message, f"{allow}, from the control plane."
        else:
            yield "Passed", f"The API server reaches pod {worker.pod.meta.name}, as `status` needs.", None
