"""The real scheduler allocates each kind of device that the stand-in DRA drivers publish."""

import pytest

from dev.fakes import dra_devices
from dev.fakes.dra_devices import AMD, NVIDIA
from dev.host.waiting import wait_for
from tests.support.dra import claiming_pod, devices_of, mark_running


@pytest.mark.long
def test_each_class_selects_its_own_devices_and_the_exporter_shows_them(api, control_plane, prometheus):
    whole, split = dra_devices.nvidia_gpus(1), dra_devices.mig_devices(1, "3g.40gb", "1g.10gb")
    others = [dra_devices.vfio_device(0), *dra_devices.nvlink_channels()]
    control_plane.add_dra_node("nvidia", whole + split + others)
    control_plane.add_dra_node("amd", dra_devices.amd_gpus(1, profile="dpx_nps2"))
    expected = {
        NVIDIA: ["gpu-0"],
        "mig.nvidia.com": ["gpu-1-mig-1g10gb-19-4", "gpu-1-mig-3g40gb-9-0"],
        "vfio.gpu.nvidia.com": ["gpu-vfio-0"],
        "compute-domain-default-channel.nvidia.com": ["channel-0"],
        AMD: ["gpu-0-128", "gpu-1-129"],
    }
    for device_class, devices in expected.items():
        assert devices_of(api, claiming_pod(api, device_class, None, device_class)) == devices
        mark_running(api, device_class)
    claiming_pod(api, "exporter", None, adminAccess=True)
    mark_running(api, "exporter")

    def holders():
        series = prometheus.query('{__name__=~"DCGM_FI_PROF_GR_ENGINE_ACTIVE|gpu_gfx_.*"} > 0')
        return sorted(each["metric"].get("pod") or each["metric"]["GPU_I_PROFILE"] for each in series)

    wait_for(holders, ["1g.10gb", "3g.40gb", "exporter", AMD, AMD, NVIDIA].__eq__)
