"""ruff finds private imports and attributes, but not a private argument such as kopf's `_command`."""

import ast

from dev import REPO

DOCUMENTED = {"_request_timeout"}  # the kubernetes client's only way to set a timeout


def test_the_operator_passes_no_private_argument():
    private = [
        f"{path.relative_to(REPO)}:{node.lineno}: {node.arg}"
        for path in (REPO / "operator").rglob("*.py")
        if "inject" not in path.relative_to(REPO).parts
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.keyword) and (node.arg or "").startswith("_") and node.arg not in DOCUMENTED
    ]
    assert private == []
