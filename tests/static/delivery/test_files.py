"""The manifests in deploy/, the workflows, and the files of a release."""

import shutil

import pytest
import yaml

from dev import REPO, SetupError
from dev.cluster.operators import CHART
from dev.generate import manifest, release
from dev.host.processes import run
from dev.toolchain import builder, tools

VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["version"]


def images_in(text):
    """The operator's, and the collector's."""
    [pod] = [each["spec"]["template"] for each in yaml.safe_load_all(text) if each["kind"] == "Deployment"]
    return [
        pod["spec"]["containers"][0]["image"],
        pod["metadata"]["annotations"]["trainwarden.dev/collector-image"],
    ]


def test_the_install_manifest_is_current():
    assert manifest.PATH.read_text() == manifest.render(), "run `make generate`"
    assert manifest.TRACER_PATH.read_text() == manifest.render_tracer(), "run `make generate`"


def test_an_overlay_changes_the_image_of_the_collector_too(tmp_path):
    shutil.copytree(REPO / "deploy", tmp_path / "deploy")
    overlay = {
        "resources": ["deploy"],
        "images": [{"name": "trainwarden", "newName": "example.com/a", "newTag": "2"}],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    assert images_in(run([tools.program("kubectl"), "kustomize", tmp_path])) == ["example.com/a:2"] * 2


def test_the_k3s_resource_has_this_chart_and_its_k3s_values():
    spec = yaml.safe_load((REPO / "deploy/k3s/trainwarden.yaml").read_text())["spec"]
    values = yaml.safe_load(spec["valuesContent"])
    del values["image"]
    assert values == yaml.safe_load((CHART / "values-k3s.yaml").read_text())
    assert spec["chart"].endswith(f"/trainwarden-{VERSION}.tgz")


def test_the_workflows_pass_actionlint():
    workflows = sorted(REPO.glob(".github/workflows/*"))
    assert [path.stem for path in workflows] == ["release", "test"]
    assert run([tools.program("actionlint"), *workflows], cwd=REPO) == ""


def test_a_release_names_the_published_image(tmp_path):
    image = f"example.com/team/trainwarden:{VERSION}"
    release.build(image, "https://example.com/v1", tmp_path)
    assert images_in((tmp_path / "install.yaml").read_text()) == [image] * 2
    assert f"--image={image}\n" in run(
        [tools.program("helm"), "template", tmp_path / f"trainwarden-{VERSION}.tgz"]
    )
    assert f" image: {builder.tracer_image(image)}\n" in (tmp_path / "tracer.yaml").read_text()
    definitions = yaml.safe_load_all((tmp_path / "crds.yaml").read_text())
    assert [each["spec"]["names"]["kind"] for each in definitions] == ["GPUMonitor", "TrainingJob"]
    assert (tmp_path / f"trainwarden-{VERSION}-py3-none-any.whl").exists()
    plugin = yaml.safe_load((tmp_path / "krew.yaml").read_text())["spec"]
    assert plugin["version"] == f"v{VERSION}"
    assert plugin["platforms"][0]["uri"] == f"https://example.com/v1/kubectl-trainwarden-{VERSION}.tar.gz"


def test_a_release_of_another_version_is_refused(tmp_path):
    with pytest.raises(SetupError, match=f"tag is 9.9.9, but pyproject.toml says {VERSION}"):
        release.build("example.com/trainwarden:9.9.9", "https://example.com/v1", tmp_path)
