"""Converts the metadata of an object or a pod template, without what a cluster has added to it."""

from trainwarden.api.base import Json
from trainwarden.cli.convert.fields import Field

_GENERATED_FIELDS = (
    "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
    "deletionGracePeriodSeconds", "managedFields", "selfLink", "finalizers",
)  # fmt: skip
_GENERATED_KEYS = (
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/job-tracking",
    "kubectl.kubernetes.io/last-applied-configuration",
    "argocd.argoproj.io/tracking-id",
    "kueue.x-k8s.io/workload",
    "kueue.x-k8s.io/podset",
)


def convert_metadata(metadata: Field) -> Json:
    if not (metadata["name"].text or metadata["generateName"].text):
        metadata["name"].refuse("is missing")
    metadata["ownerReferences"].drop("the TrainingJob has no owner")
    return metadata.take_all("name", "generateName", "namespace") | labels_and_annotations(metadata)


def labels_and_annotations(metadata: Field) -> Json:
    for name in _GENERATED_FIELDS:
        metadata[name].drop_generated()
    for key in _GENERATED_KEYS:
        metadata["labels"][key].drop_generated()
        metadata["annotations"][key].drop_generated()
    return metadata.take_all("labels", "annotations")
