"""The API server takes every manifest in the manual. They are dry runs, so no operator ever sees one."""

from dev.cluster.api import ApiError
from tests.static.docs import meanings, pages
from trainwarden.api.gpumonitor import parse_monitor
from trainwarden.api.trainingjob import parse_training_job

PARSERS = {"TrainingJob": parse_training_job, "GPUMonitor": parse_monitor}


def test_every_manifest_and_every_part_of_one_is_valid(api):
    groups = api.send("GET", "/apis")["groups"]
    served = {"v1", *(group["preferredVersion"]["groupVersion"] for group in groups)}
    faults, kinds = [], set()
    for snippet, document in (found for page in pages.PAGES for found in pages.yaml_documents(page)):
        manifest = meanings.as_manifest(snippet, document)
        # Of other projects' kinds, such as Argo CD's, this server has no definition.
        if manifest and (manifest["apiVersion"] in served or "trainwarden" in manifest["apiVersion"]):
            kinds.add(manifest["kind"])
            faults += [f"{snippet}: {fault}"] if (fault := fault_of(api, manifest)) else []
    assert not faults, "\n".join(faults)
    assert kinds >= PARSERS.keys()


def fault_of(api, manifest):
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "namespace"}
    try:
        stored = api.create(manifest | {"metadata": metadata}, dryRun="All")
    except ApiError as error:
        return "" if error.status == 409 else str(error)  # a name is found taken only once all else is valid
    parse = PARSERS.get(stored["kind"])
    # The server checks the names in a new object's status, and then drops it.
    return parse(stored | {"status": manifest.get("status")}).problem if parse else ""
