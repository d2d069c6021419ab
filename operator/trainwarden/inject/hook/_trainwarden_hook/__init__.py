"""Watches a training process from inside. Standard library only, and it reports numbers, never data."""

import _thread
import sys

from . import private

if sys.version_info < (3, 8):  # noqa: UP036
    raise ImportError("the hook needs Python 3.8")
if not getattr(_thread, private.IS_MAIN_INTERPRETER, lambda: True)():
    raise ImportError("the process has the hook already, in its main interpreter")
