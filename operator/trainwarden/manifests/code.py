"""Adds a job's code to its pod: an init container unpacks it into a folder of the trainer's."""

from trainwarden.api.base import Json
from trainwarden.api.job_spec import Code
from trainwarden.manifests.injection import own_container
from trainwarden.protocol import layout
from trainwarden.protocol.code import PART_KEY

VOLUME = "code"
_PARTS_VOLUME = "trainwarden-code-parts"
_PARTS, _FOLDER = str(layout.ROOT / "code-parts"), str(layout.ROOT / "code")


def with_code(pod: Json, code: Code, *, image: str, pull_policy: str) -> Json:
    trainer = next(each for each in pod["containers"] if each["name"] == layout.TRAINER)
    unpacker = own_container(layout.CODE_UNPACKER, pod, trainer) | {
        "image": image,
        "imagePullPolicy": pull_policy,
        "command": ["python", "-m", "trainwarden.collector.unpack", _PARTS, _FOLDER],
        "volumeMounts": [
            {"name": _PARTS_VOLUME, "mountPath": _PARTS},
            {"name": VOLUME, "mountPath": _FOLDER},
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    parts = [
        {"secret": {"name": name, "items": [{"key": PART_KEY, "path": f"part-{number:02}"}]}}
        for number, name in enumerate(code.secret_names)
    ]
    return pod | {
        # First, so that the user's own init containers can use the code.
        "initContainers": [unpacker, *pod.get("initContainers", [])],
        "volumes": [*pod["volumes"], {"name": _PARTS_VOLUME, "projected": {"sources": parts}}],
    }
