"""The archive that krew installs, and the manifest that names it."""

import hashlib
import tarfile
from pathlib import Path

import yaml

from dev import REPO
from trainwarden.cli.manifest_yaml import as_yaml

SOURCE = REPO / "deploy/krew"


def build(wheel: Path, version: str, url: str) -> None:
    """Writes both beside the wheel. `url` is the folder from which users will download the archive."""
    archive = wheel.with_name(f"kubectl-trainwarden-{version}.tar.gz")
    files = {
        "kubectl-trainwarden": SOURCE / "kubectl-trainwarden",
        wheel.name: wheel,
        "requirements.txt": REPO / "requirements/runtime.txt",
        "LICENSE": REPO / "LICENSE",
    }
    with tarfile.open(archive, "w:gz", dereference=True) as packed:  # krew refuses links
        for name, path in files.items():
            packed.add(path, name)
    manifest = yaml.safe_load((SOURCE / "trainwarden.yaml").read_text())
    manifest["spec"]["version"] = f"v{version}"
    for platform in manifest["spec"]["platforms"]:
        platform["uri"] = f"{url.rstrip('/')}/{archive.name}"
        platform["sha256"] = hashlib.sha256(archive.read_bytes()).hexdigest()
    wheel.with_name("krew.yaml").write_text(as_yaml([manifest]))
