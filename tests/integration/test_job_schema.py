"""The API server itself refuses a bad TrainingJob, and says which field is wrong."""

import json

import pytest

from dev import SetupError
from dev.cluster.api import ApiError
from tests.support.jobs import training_job
from trainwarden.api.misplaced_fields import MISPLACED
from trainwarden.api.trainingjob import parse_training_job

REFUSED = [
    ({"accelerators": []}, "spec.accelerators"),
    ({"accelerators": [{"vendor": "Intel"}]}, "spec.accelerators[0].vendor"),
    ({"accelerators": [{"vendor": "cpu", "models": ["H100"]}]}, "do not go with vendor CPU"),
    ({"accelerators": [{"vendor": "CUDA", "minMemory": "80"}]}, "such as 80Gi"),
    ({"accelerators": [{"vendor": "CUDA", "model": "H100"}]}, "model"),
    ({"image": None}, "set spec.image"),
    ({"workers": 0}, "spec.workers"),
    ({"workers": 1025}, "spec.workers"),
    ({"framework": "MXNet"}, "spec.framework"),
    ({"stall": {"timeout": 600}}, "spec.stall.timeout"),
    ({"stall": {"timeout": "600"}}, "with a unit"),
    ({"stall": {"timeout": "0s"}}, "above zero"),
    ({"stall": {"timout": "1h"}}, "timout"),
    ({"stall": {"logPattern": "step (?=x)"}}, "spec.stall.logPattern"),
    ({"checkpoints": {"size": "100GB"}}, "spec.checkpoints.size"),
    ({"checkpoints": {"size": "1Gi", "claimName": "a"}}, "exactly one of size, claimName"),
    ({"data": [{"mountPath": "/data"}]}, "exactly one of claimName, nfs, fromJob"),
    ({"data": [{"claimName": "a", "mountPath": "data"}]}, "spec.data[0].mountPath"),
    ({"data": [{"claimName": c, "mountPath": "/data"} for c in "ab"]}, "duplicate"),
    (
        {"data": [{"claimName": "a", "mountPath": "/checkpoints"}], "checkpoints": {"size": "1Gi"}},
        "mountPath",
    ),
    ({"restarts": {"fatalExitCodes": [0]}}, "spec.restarts.fatalExitCodes[0]"),
]


def test_bad_specs_are_refused_with_the_field_named(api):
    for spec, words in REFUSED:
        job = training_job(**spec)
        job["spec"] = {field: value for field, value in job["spec"].items() if value is not None}
        with pytest.raises(ApiError) as refusal:
            api.apply(job)
        assert words.lower() in refusal.value.message.lower(), spec


SLIPS = {
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "gpu", "operator": "Exists"}],
    "volumes": [{"name": "scratch", "emptyDir": {}}],
}


@pytest.mark.parametrize("validation", ["Strict", "Ignore"])
def test_a_misplaced_field_is_refused_with_its_right_place(api, validation):
    values = {"object": {"a": "b"}, "array": [{"a": "b"}], "string": "a", "integer": 0, "boolean": False}
    given = {
        path: {name: values[field.type] for name, field in fields.items()}
        for path, fields in MISPLACED.items()
    }
    with pytest.raises(ApiError) as refusal:
        api.create(training_job(**given["spec"], template=given["spec.template"]), fieldValidation=validation)
    for path, fields in MISPLACED.items():
        for name, field in fields.items():
            said = refusal.value.message.partition(f"{path}.{name}: Invalid value")[2]
            assert said.partition("not allowed here: ")[2].startswith(field.advice), (path, name)


def test_kubectl_and_helm_name_the_place_that_then_works(api, tmp_path):
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: job, version: 1.0.0}")
    (tmp_path / "templates").mkdir()
    manifest = tmp_path / "templates/job.yaml"
    manifest.write_text(json.dumps(training_job(**SLIPS)))
    for send in (
        lambda: api.kubectl("apply", "--filename", manifest),
        lambda: api.kubectl("apply", "--server-side", "--filename", manifest),
        lambda: api.helm("install", "job", tmp_path),
    ):
        with pytest.raises(SetupError) as refusal:
            send()
        assert all(f"move it to spec.template.spec.{name}" in str(refusal.value) for name in SLIPS)
    assert "spec.template.spec.volumes" in api.kubectl("explain", "tj.spec.volumes")
    assert api.apply(training_job(template={"spec": SLIPS}))["spec"]["template"]["spec"] == SLIPS


def test_a_job_whose_field_an_older_crd_dropped_can_be_updated_and_corrected(api, tmp_path):
    job = training_job()
    applied = json.dumps(training_job(**SLIPS))
    job["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": applied}
    api.create(job)
    stored = api.patch("TrainingJob", "job", {"status": {"phase": "Pending"}}, "status")
    assert "move it to spec.template.spec.tolerations" in parse_training_job(stored).problem
    (tmp_path / "job.json").write_text(json.dumps(training_job(template={"spec": SLIPS})))
    api.kubectl("apply", "--filename", tmp_path / "job.json")
    assert parse_training_job(api.get("TrainingJob", "job")).spec.template.spec == SLIPS


def test_the_server_and_the_operator_fill_in_the_same_defaults(api):
    job = training_job(
        accelerators=[{"vendor": "amd"}, {"vendor": "Nvidia", "minMemory": "80G"}],
        stall={"logPattern": r"step (?P<step>\d+)", "timeout": "1h30m"},
        checkpoints={"size": "1Gi"},
        template={"spec": {"priorityClassName": "high"}},
    )
    stored = api.apply(job)
    assert stored["spec"]["restarts"] == {"limit": 3, "strategy": "InPlace"}
    spec = parse_training_job(stored).spec
    assert spec == parse_training_job(job).spec
    assert [accelerator.vendor for accelerator in spec.accelerators] == ["ROCm", "CUDA"]
    assert spec.stall.timeout.seconds == 5400
