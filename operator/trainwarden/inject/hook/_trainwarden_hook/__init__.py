"""Watches a training process from inside. Standard library only, and it records numbers, never data."""

import sys

if sys.version_info < (3, 8):  # noqa: UP036
    raise ImportError("the hook needs Python 3.8")
