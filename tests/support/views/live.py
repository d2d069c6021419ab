"""One real training job, with all that watches it."""

import contextlib
import json
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import yaml

from dev.cluster.monitoring import Prometheus
from dev.cluster.operators import CHART, NAME
from dev.fakes.hardware import GpuExporter
from dev.host.waiting import wait_for
from tests.support.jobs import in_phase, training_job
from tests.support.views import servers
from tests.support.views.user import User

_MORE_FROM_DCGM = {
    "DCGM_FI_DEV_GPU_TEMP": 61,
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": 0.4,
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": 0,
    "DCGM_FI_DEV_FB_RESERVED": 480,
    "DCGM_FI_DEV_XID_ERRORS": 0,
    "DCGM_EXP_XID_ERRORS_COUNT": 0,
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": 0,
    "DCGM_FI_PROF_NVLINK_TX_BYTES": 3e9,
    "DCGM_FI_PROF_NVLINK_RX_BYTES": 2e9,
}


class FullExporter(GpuExporter):
    """With every field that the dashboards show or `doctor` asks for."""

    def _series(self, node):
        energy = time.monotonic()
        beside = {
            "DCGM_FI_DEV_GPU_UTIL": {**_MORE_FROM_DCGM, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": energy},
            "gpu_gfx_activity": {"gpu_ecc_uncorrect_total": 0, "gpu_energy_consumed": energy},
        }
        for line in super()._series(node):
            yield line
            metric, labels = line[: line.index("{")], line[line.index("{") : line.rindex("}") + 1]
            yield from (f"{name}{labels} {value}\n" for name, value in beside.get(metric, {}).items())


@contextlib.contextmanager
def live_run(cluster, folder):
    api = cluster.api.within("views")
    with contextlib.ExitStack() as stack:
        api.ensure_namespace()
        stack.callback(cluster.reset)
        stack.callback(api.delete, "Namespace", api.namespace)
        stack.callback(api.kubectl, "delete", "gpumonitors,trainingjobs,jobs,pods", "--all", "--wait=false")
        api.wait("ServiceAccount", "default")
        for node in cluster.nodes.values():
            node.advertise(4)
        _submit(cluster, api)

        exporter = stack.enter_context(FullExporter(api))
        source = stack.enter_context(Prometheus(folder / "gpus", [exporter.scrape_config]))
        spec = {"prometheus": {"url": cluster.expose(source.url)}, "interval": "3s", "idle": {"for": "10s"}}
        kind = {"apiVersion": "trainwarden.dev/v1alpha1", "kind": "GPUMonitor"}
        api.apply({**kind, "metadata": {"name": "fleet"}, "spec": spec})

        hook, alerts = stack.enter_context(servers.webhook())
        receiver = {"name": "hook", "webhook_configs": [{"url": hook}]}
        routing = {"route": {"receiver": "hook", "group_by": ["..."]}, "receivers": [receiver]}
        alertmanager = stack.enter_context(servers.alertmanager(folder, routing))
        configs = servers.scrape_configs(stack.enter_context(servers.api_proxy(api, folder)))
        victoria = stack.enter_context(servers.victoria_metrics(folder, configs))
        admin, editor = User.of(api, folder), User.of(api, folder, "editor", role="edit")

        in_phase(api, "Running")
        found = wait_for(lambda: _ours(servers.targets(victoria), api), lambda found: len(found) == 3)
        prometheus = servers.prometheus(folder, servers.with_targets(configs, found), alertmanager)
        stores = {"prometheus": stack.enter_context(prometheus).url, "victoria-metrics": victoria}
        api.wait("TrainingJob", "job", lambda job: job["status"]["progress"]["step"], timeout=180)
        yield SimpleNamespace(api=api, admin=admin, editor=editor, stores=stores, alerts=alerts)


@contextlib.contextmanager
def fleet_viewer(api, subject):
    own = api.within(NAME)
    text = own.helm("template", NAME, CHART, f"--set-json=fleetViewers={json.dumps([subject])}")
    added = [
        each for each in yaml.safe_load_all(text) if each and "fleet-viewers" in each["metadata"]["name"]
    ]
    for each in added:
        own.apply(each)
    yield
    for each in added:
        own.delete(each["kind"], each["metadata"]["name"])


def _ours(targets, api):
    return [each for each in targets if each["labels"].get("namespace") in (None, api.namespace)]


def _submit(cluster, api):
    shutil.copy(Path(__file__).with_name("train.py"), cluster.claim(api, "code"))
    spec = cluster.environment(api, "pytorch")
    spec["data"] += [{"claimName": "code", "mountPath": "/code"}]
    spec["env"] += [{"name": "OMP_NUM_THREADS", "value": "1"}]
    spec["template"] = {"spec": {"terminationGracePeriodSeconds": 1}}
    api.apply(training_job(command=["torchrun", "/code/train.py"], workers=2, **spec))
