"""Runs `kubectl trainwarden convert` in this process, and holds a sample of each kind that it reads."""

import json
from pathlib import Path
from types import SimpleNamespace

import yaml
from click.testing import CliRunner

from trainwarden.cli.main import main

SAMPLES = {path.stem: path for path in sorted(Path(__file__).with_name("convert").glob("*.yaml"))}


def documents(sample):
    """Through JSON, so that an edit does not reach what was an alias."""
    return json.loads(json.dumps(list(yaml.safe_load_all(SAMPLES[sample].read_text()))))


def convert(source, *flags):
    """`source` is text, bytes, or what to send as JSON."""
    given = source if isinstance(source, str | bytes) else json.dumps(source)
    result = CliRunner().invoke(main, ["convert", *flags, "-"], input=given, catch_exceptions=False)
    jobs = list(yaml.load_all(result.stdout, yaml.CSafeLoader))
    lines = (line.strip().partition(": ") for line in result.stderr.splitlines() if line.startswith("    "))
    return SimpleNamespace(
        code=result.exit_code,
        stdout=result.stdout,
        stderr=result.stderr,
        jobs=jobs,
        spec=jobs[0]["spec"] if jobs else None,
        notes={path: reason for path, _, reason in lines},
    )
