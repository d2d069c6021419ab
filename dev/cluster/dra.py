"""Runs stand-in DRA drivers for a node that has a real kubelet."""

import contextlib
import json
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from dev import REPO
from dev.cluster.api import Api
from dev.fakes import dra_devices
from dev.fakes.dra_folder import DriverFolder
from dev.host.processes import Process
from dev.host.waiting import wait_for

_REGISTRY = "/var/lib/kubelet/plugins_registry"


class NodeDrivers:
    """Each is a process on this machine. Its socket is in `state`, which the node sees too."""

    def __init__(self, api: Api, node: str, state: Path, run_on_node: Callable[..., str]) -> None:
        self.devices: Sequence[dra_devices.Device] = ()
        self._api = api
        self._node = node
        self._state = state
        self._run_on_node = run_on_node
        self._running: dict[str, Process] = {}
        self._generation = 0

    def publish(self, devices: Sequence[dra_devices.Device]) -> None:
        """Starts the drivers of these devices. One with none left runs on, to unprepare its claims."""
        if not devices and not self.devices:
            return
        self.devices = devices
        self._generation += 1
        for device_class in dra_devices.device_classes(devices):
            self._api.apply(device_class)
        slices = dra_devices.resource_slices(self._api.wait("Node", self._node), devices, self._generation)
        for driver in {device.driver for device in devices} | self._running.keys():
            folder = self._folder(driver)
            folder.prepared.mkdir(parents=True, exist_ok=True)
            aside = folder.slices.with_suffix(".new")
            aside.write_text(json.dumps([each for each in slices if each["spec"]["driver"] == driver]))
            aside.replace(folder.slices)
            if driver not in self._running:
                self._start(driver, folder)
        wait_for(
            lambda: self._api.list("ResourceSlice", fields=f"spec.nodeName={self._node}"),
            lambda found: (
                [each["spec"]["pool"]["generation"] for each in found] == [self._generation] * len(slices)
            ),
            what=f"the ResourceSlices of {self._node}",
        )

    def prepared(self) -> set[str]:
        """The UIDs of the claims that the kubelet has had prepared, and not yet unprepared."""
        return {path.name for driver in self._running for path in self._folder(driver).prepared.iterdir()}

    def kill(self) -> None:
        """As in a power cut, their slices stay."""
        while self._running:
            self._running.popitem()[1].kill()

    def _folder(self, driver: str) -> DriverFolder:
        # Short, because a socket's path may have only 107 bytes.
        return DriverFolder(self._state / f"{self._node}-{driver.removesuffix('.com')}")

    def _start(self, driver: str, folder: DriverFolder) -> None:
        shutil.copy(self._api.kubeconfig, folder.kubeconfig)
        folder.socket.unlink(missing_ok=True)
        folder.registered.unlink(missing_ok=True)
        command: list[str | Path] = [sys.executable, "-m", "dev.fakes.dra_driver", driver, self._node]
        process = Process([*command, folder.path], folder.path / "driver.log", {"PYTHONPATH": str(REPO)})
        self._running[driver] = process
        process.start()
        process.wait_until(folder.socket.exists)
        process.wait_until(lambda: self._register(driver, folder))

    def _register(self, driver: str, folder: DriverFolder) -> bool:
        """The kubelet follows a link only if it sees it appear, and it may not be watching yet."""
        link = f"{_REGISTRY}/{driver}.sock"
        self._run_on_node("sh", "-ec", f"mkdir -p {_REGISTRY}; rm -f {link}; ln -s {folder.socket} {link}")
        with contextlib.suppress(TimeoutError):
            wait_for(folder.registered.exists, timeout=10)
        return folder.registered.exists()
