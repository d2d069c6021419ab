"""The files that a stand-in DRA driver shares with whoever started it."""

from pathlib import Path


class DriverFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.kubeconfig = path / "kubeconfig"
        self.slices = path / "slices.json"  # what to publish
        self.socket = path / "sock"
        self.registered = path / "registered"  # exists once the kubelet has accepted the driver
        self.prepared = path / "prepared"  # has a file for each prepared claim, named by its UID
