"""The hook keeps the private names of other projects in one file."""

import ast
import re

import pytest

from dev.local.pod import INJECT

FILES = [path for path in sorted((INJECT / "hook").rglob("*.py")) if path.name != "private.py"]
# Python documents these, in spite of their underscore.
DOCUMENTED = {"_current_frames", "_getframe", "_exit", "_fields"}
# The hook's own package, and the endings of the names of Trainer's timings.
NOT_PRIVATE = {"_trainwarden_hook", "_runtime", "_per_second", "_flos", "_preparation_time"}


def private_names(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            names.add(node.attr)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+", str(node.value)):
            names.update(str(node.value).split("."))
    return {name for name in names if re.match("_[A-Za-z]", name)} - DOCUMENTED - NOT_PRIVATE


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_only_private_py_has_private_names(path):
    assert private_names(path.read_text()) == set()


@pytest.mark.parametrize("source", ["torch._C.f()", "getattr(torch, '_C')", "sys.modules['torch._C']"])
def test_each_way_of_using_one_is_found(source):
    assert private_names(source) == {"_C"}
