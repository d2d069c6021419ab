"""The files of a release. Its chart and its manifests name the published images."""

import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import yaml

from dev import REPO, SetupError
from dev.cluster.operators import CHART, NAME
from dev.generate import krew, manifest
from dev.host.processes import run
from dev.toolchain import tools


def build(image: str, url: str, folder: Path) -> None:
    """`url` is where the files in `folder` will be published."""
    repository, _, version = image.rpartition(":")
    _check_version(version)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        chart = Path(shutil.copytree(CHART, Path(scratch, NAME)))
        values = chart / "values.yaml"
        # As text, which keeps the comments for `helm show values`.
        values.write_text(values.read_text().replace(f"repository: {NAME}\n", f"repository: {repository}\n"))
        run([tools.program("helm"), "package", chart, f"--destination={folder}"])
        (folder / "install.yaml").write_text(manifest.render(chart))
        (folder / "tracer.yaml").write_text(manifest.render_tracer(chart))
    (folder / "crds.yaml").write_text("---\n".join(path.read_text() for path in sorted(REPO.glob("crds/*"))))
    run([sys.executable, "-m", "build", "--no-isolation", "--wheel", f"--outdir={folder}", REPO])
    [wheel] = folder.glob(f"{NAME}-{version}-*.whl")
    krew.build(wheel, version, url)


def _check_version(version: str) -> None:
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    stated = {
        "pyproject.toml": tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["version"],
        **{f"{key} in Chart.yaml": chart[key] for key in ("version", "appVersion")},
    }
    if others := [f"{place} says {found}" for place, found in stated.items() if found != version]:
        raise SetupError(f"the image's tag is {version}, but {', and '.join(others)}")
