"""Tools, local clusters and fakes for the tests, the benchmarks and the demo. None of it ships."""

from pathlib import Path

REPO = Path(__file__).resolve().parent.parent


class SetupError(Exception):
    """Something that the tooling needs is missing or failed; the message says what."""
