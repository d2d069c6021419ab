"""Finds in the operator's source every reason that a condition or an Event can have."""

import ast
from collections import defaultdict

from dev import REPO
from trainwarden.api.job_reasons import EndReason, JobReason
from trainwarden.api.monitor_reasons import ActionReason, MetricsReason, ReadyReason
from trainwarden.model.pool_replies import PoolCause
from trainwarden.protocol.saving import SavingReason

# The names under which a reason is handed on.
_CARRIERS = ("reason", "trouble", "fatal")


def reasons():
    folders = (REPO / "operator/trainwarden" / name for name in ("decisions", "controllers", "clients"))
    modules = [ast.parse(path.read_text()) for folder in folders for path in folder.rglob("*.py")]
    positions = _carrier_positions(modules)
    assigned = defaultdict(list)
    calls = []
    for node in (node for module in modules for node in ast.walk(module)):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            assigned[node.targets[0].id].append(node.value)
        elif isinstance(node, ast.Call):
            calls.append(node)
    found = {*EndReason, *JobReason, *ActionReason, *MetricsReason, *ReadyReason, *PoolCause, *SavingReason}
    for call in calls:
        callee = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
        arguments = [argument for index, argument in enumerate(call.args) if index in positions[callee]]
        arguments += [keyword.value for keyword in call.keywords if keyword.arg in _CARRIERS]
        found.update(text for argument in arguments for text in _texts(argument, assigned))
    return {str(reason) for reason in found if reason.isalpha() and reason[0].isupper()}


def _carrier_positions(modules):
    """By the name of a function or class, which of its arguments are reasons."""
    positions = defaultdict(set)
    for node in (node for module in modules for node in ast.walk(module)):
        if isinstance(node, ast.ClassDef):
            fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
            constructors = [each for each in node.body if getattr(each, "name", "") == "__init__"]
            names = _parameters(constructors[0]) if constructors else fields
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            names = _parameters(node)
        else:
            continue
        positions[node.name] |= {index for index, name in enumerate(names) if name in _CARRIERS}
    return positions


def _parameters(function):
    return [parameter.arg for parameter in function.args.args if parameter.arg != "self"]


def _texts(expression, assigned):
    match expression:
        case ast.Constant(str(text)):
            yield text
        case ast.IfExp(body=first, orelse=second) | ast.BoolOp(values=[first, second]):
            yield from (*_texts(first, assigned), *_texts(second, assigned))
        case ast.Name(name):
            for value in assigned[name]:
                yield from _texts(value, defaultdict(list))
