"""The API server accepts what `convert` prints, as kubectl reads it, and the Jobs made from that."""

import json

from tests.support.converting import SAMPLES, convert, documents
from tests.support.examples import jobs_made_from


def test_each_sample_is_accepted_and_so_is_its_job(api, tmp_path):
    for name, sample in SAMPLES.items():
        result = convert(sample.read_bytes())
        (path := tmp_path / f"{name}.yaml").write_text(result.stdout)
        flags = ("--dry-run=server", "--validate=strict", "--output=json", f"--filename={path}")
        stored = json.loads(api.kubectl("create", *flags))
        assert stored["spec"].get("args") == result.spec.get("args")
        (job,) = jobs_made_from([stored], api.namespace)
        assert api.create(job, dryRun="All")["spec"]["parallelism"] == result.spec["workers"]


def test_an_exported_job_converts_like_the_manifest_that_made_it(api):
    (manifest,) = documents("job")
    manifest["spec"]["suspend"] = True
    api.apply(manifest)
    api.wait("Job", "resnet", lambda job: job.get("status"))
    exported = convert(api.kubectl("get", "jobs", "--output=yaml", "--show-managed-fields"))
    expected = convert(manifest).jobs[0]
    assert exported.jobs[0]["metadata"] == {"name": "resnet", "namespace": api.namespace}
    assert exported.spec.keys() == expected["spec"].keys()
    assert exported.spec["template"].keys() == {"spec"}
    assert exported.spec["template"]["spec"].keys() == {"containers"}
    assert {"items[0].status", "items[0].metadata.managedFields"} <= exported.notes.keys()
    assert api.create(exported.jobs[0], dryRun="All")["spec"]["workers"] == 2
