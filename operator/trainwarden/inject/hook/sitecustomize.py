"""Starts trainwarden's hook, then steps aside for the image's own `sitecustomize`, if it has one.

Every Python in the image imports this, however old, so it keeps to syntax that all of them have.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
_self = sys.modules.pop(__name__)

try:  # noqa: SIM105 (contextlib is slow to import)
    __import__("_trainwarden_hook.start")
except Exception:  # too old a Python, or nowhere to write: it trains unwatched
    pass

sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
try:
    __import__(__name__)
except ImportError as error:
    if getattr(error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _self)
