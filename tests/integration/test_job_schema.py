"""The API server itself refuses a bad TrainingJob, and says which field is wrong."""

import pytest

from dev.cluster.api import ApiError
from tests.support.jobs import training_job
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
