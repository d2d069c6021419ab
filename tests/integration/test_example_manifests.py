"""The API server accepts every manifest under examples/. All are dry runs, so none is acted on."""

import json

from tests.support.examples import EXAMPLES, jobs_made_from, shipped

# Settings of Prometheus and Alertmanager, which tests/views has those programs check.
NOT_MANIFESTS = {"monitoring/alertmanager.yaml", "monitoring/prometheus.yaml", "monitoring/rules.yaml"}
KUEUE = "kueue/queue.yaml"  # this server has no definitions of Kueue's kinds

FILES = sorted(
    path
    for path in EXAMPLES.rglob("*.y*ml")
    if path.stem != "kustomization" and str(path.relative_to(EXAMPLES)) not in {*NOT_MANIFESTS, KUEUE}
)


def accepted(api, *sources):
    return api.kubectl("create", "--dry-run=server", "--validate=strict", *sources).splitlines()


def test_every_manifest_is_accepted(api):
    count = sum(len(shipped(path)) for path in FILES)
    assert len(accepted(api, *(f"--filename={path}" for path in FILES))) == count > 0


def test_so_is_every_kustomization_with_the_scripts_that_its_jobs_mount(api, tmp_path):
    objects = [obj for path in EXAMPLES.rglob("kustomization.yaml") for obj in shipped(path.parent)]
    assert len(accepted(api, as_file(objects, tmp_path))) == len(objects)
    pods = [job["spec"]["template"]["spec"] for job in jobs_made_from(objects, api.namespace)]
    mounted = {each["configMap"]["name"] for pod in pods for each in pod["volumes"] if "configMap" in each}
    assert mounted == {obj["metadata"]["name"] for obj in objects if obj["kind"] == "ConfigMap"} != set()


def test_so_is_every_job_that_the_operator_would_make(api, tmp_path):
    """Only in these does the server check a TrainingJob's `template`."""
    jobs = jobs_made_from([obj for path in FILES for obj in shipped(path)], api.namespace)
    assert len(accepted(api, as_file(jobs, tmp_path))) == len(jobs) > 0


def as_file(objects, folder):
    (path := folder / "list.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )
    return f"--filename={path}"
