"""Watches a training process from inside. Standard library only, and it records numbers, never data."""

import _thread
import sys

if sys.version_info < (3, 8):  # noqa: UP036
    raise ImportError("the hook needs Python 3.8")
if not getattr(_thread, "_is_main_interpreter", lambda: True)():
    raise ImportError("the process has the hook already, in its main interpreter")
