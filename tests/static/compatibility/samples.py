"""What an earlier release has left in a cluster."""

from pathlib import Path

import yaml

FOLDER = Path(__file__).parent
STORED = {path.stem: yaml.safe_load(path.read_text()) for path in sorted(FOLDER.glob("stored/*.yaml"))}


def of_kind(*kinds):
    return {name: body for name, body in STORED.items() if body["kind"] in kinds}


def lost(old, new, path=""):
    """The paths at which `new` lacks something of `old`, or has another value."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in lost(old[key], new.get(key), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        return [
            each for index in range(len(old)) for each in lost(old[index], new[index], f"{path}[{index}]")
        ]
    return [] if old == new else [path]
