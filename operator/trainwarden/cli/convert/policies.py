"""Converts the time limits and suspension that all the kinds have in common."""

from trainwarden.api.base import Json
from trainwarden.api.names import QUEUE_LABEL
from trainwarden.cli.convert.fields import Field
from trainwarden.protocol.durations import UNIT_SECONDS


def convert_policy(policy: Field, metadata: Field) -> Json:
    """Of a Job's or TrainJob's `spec`, or a `runPolicy`."""
    spec: Json = {}
    if deadline := policy["activeDeadlineSeconds"]:
        spec["maxRunTime"] = duration(deadline)
        deadline.remark("as maxRunTime, it does not count time spent waiting")
    if ttl := policy["ttlSecondsAfterFinished"]:
        spec["deletePodsAfter"] = duration(ttl)
        ttl.remark("as deletePodsAfter, it deletes the pods and keeps the TrainingJob")
    suspend = policy["suspend"]
    if suspend and not isinstance(suspend.parsed, bool):
        suspend.refuse("must be true or false")
    if suspend.parsed and metadata["labels"][QUEUE_LABEL]:
        suspend.drop("Kueue resumes the TrainingJob's Job, but would never resume the TrainingJob")
    if suspend.take():
        spec["suspend"] = True
    if policy["managedBy"].text.endswith(
        ("/job-controller", "/training-operator", "/trainjob-controller")  # the defaults
    ):
        policy["managedBy"].drop_generated()
    return spec


def duration(seconds: Field) -> str:
    left, parts = max(1, seconds.take_number()), []
    for unit, size in UNIT_SECONDS.items():
        count, left = divmod(left, size)
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts)
