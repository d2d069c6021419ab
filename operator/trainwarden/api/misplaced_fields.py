"""Fields of a pod or a Job that people write where a TrainingJob has none, and where each belongs.

The API server says only "unknown field" about a field that the CRD lacks, and drops it for a client that
does not validate, such as Helm. So the CRD declares these, with a rule that refuses them and names the place.
"""

import copy
from typing import NamedTuple

from trainwarden.api.base import Json, rules
from trainwarden.api.schema import root_schema


class Misplaced(NamedTuple):
    type: str  # as in the CRD; a validation rule needs one
    advice: str


_POD = "spec.template.spec"
_TRAINER = f"the container named trainer in {_POD}.containers"


def _of_a_pod(name: str, kind: str, other_way: str = "") -> tuple[str, Misplaced]:
    return name, Misplaced(kind, f"move it to {_POD}.{name}" + (other_way and f", or {other_way}"))


_POD_FIELDS = dict(
    [
        _of_a_pod("nodeSelector", "object", "to spec.accelerators[].nodeSelector for one accelerator"),
        _of_a_pod("tolerations", "array"),
        _of_a_pod("affinity", "object"),
        _of_a_pod("volumes", "array", "use spec.data or spec.checkpoints for a claim"),
        _of_a_pod("containers", "array", "use spec.image and spec.command"),
        _of_a_pod("initContainers", "array"),
    ]
)

# By the path of the object in which they are written.
MISPLACED: dict[str, dict[str, Misplaced]] = {
    "spec": {
        **_POD_FIELDS,
        **dict(
            [
                _of_a_pod("securityContext", "object", f"to {_TRAINER}"),
                _of_a_pod("runtimeClassName", "string", "to spec.accelerators[].runtimeClassName"),
                _of_a_pod("schedulerName", "string"),
                _of_a_pod("topologySpreadConstraints", "array"),
                _of_a_pod("hostNetwork", "boolean"),
                _of_a_pod("hostIPC", "boolean"),
                _of_a_pod("terminationGracePeriodSeconds", "integer"),
            ]
        ),
        "volumeMounts": Misplaced("array", f"move it to {_TRAINER}, or use spec.data for a claim"),
        "imagePullPolicy": Misplaced("string", f"move it to {_TRAINER}"),
        "ports": Misplaced("array", f"move it to {_TRAINER}"),
        "replicas": Misplaced("integer", "use spec.workers"),
        "parallelism": Misplaced("integer", "use spec.workers"),
        "backoffLimit": Misplaced("integer", "use spec.restarts.limit"),
        "restartPolicy": Misplaced("string", "use spec.restarts"),
        "activeDeadlineSeconds": Misplaced("integer", "use spec.maxRunTime"),
        "ttlSecondsAfterFinished": Misplaced("integer", "use spec.deletePodsAfter, which keeps the job"),
    },
    "spec.template": _POD_FIELDS,
}


def with_refusals(definition: Json) -> Json:
    """The TrainingJob CRD as it is installed. No object can hold these fields, so nothing else knows them."""
    definition = copy.deepcopy(definition)
    for path, fields in MISPLACED.items():
        parent = root_schema(definition)
        for name in path.split("."):
            parent = parent["properties"][name]
        if real := parent["properties"].keys() & fields.keys():
            raise ValueError(f"{path} has the fields {sorted(real)}, so they are not misplaced")
        parent["properties"] |= {name: _refusal(field) for name, field in fields.items()}
    return definition


def _refusal(field: Misplaced) -> Json:
    # Strict validation would otherwise refuse what is inside as unknown fields, before any rule runs.
    anything: Json = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    shape = {"object": anything, "array": {"items": anything}}.get(field.type, {})
    refusal = rules(("false", f"not allowed here: {field.advice}"))
    return {"description": f"Not allowed here: {field.advice}.", "type": field.type, **shape, **refusal}
