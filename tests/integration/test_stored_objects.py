"""Today's CRDs take what an earlier release stored. No operator runs here."""

from tests.static.compatibility.samples import lost, of_kind


def test_stored_objects_are_accepted_whole(api):
    for name, body in of_kind("TrainingJob", "GPUMonitor").items():
        api.create(body | {"metadata": {"name": name}})
        stored = api.patch(body["kind"], name, {"status": body["status"]}, "status")
        assert lost(body["spec"], stored["spec"]) + lost(body["status"], stored["status"]) == [], name
