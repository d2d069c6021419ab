"""What a line of the program calls, and whether the loop around it could ever end by itself."""

from __future__ import annotations

import _ast
from functools import lru_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

NO_LOOP, POLLING_LOOP, IDLE_LOOP, COLLECTIVE_LOOP = range(4)

_MAX_FILE_BYTES = 2**20
_MAX_LOOP_LINES = 30
_PRINTS = frozenset(("print", "debug", "info", "warning", "error", "flush"))
# These look at nothing outside the process.
_HARMLESS = frozenset(("sleep", "is_set", "is_alive", "empty", "full", "qsize", "locked", "len"))
_COLLECTIVE_TESTS = frozenset(("is_completed",))
# Names as common as these are trusted only for the call that the thread is known to be in.
_WAITS = frozenset(("wait", "get", "put", "join", "result", "acquire"))
_PLAIN = (
    _ast.While, _ast.If, _ast.Try, _ast.Expr, _ast.Pass, _ast.Break, _ast.Continue, _ast.Return,
    _ast.Name, _ast.Constant, _ast.Compare, _ast.BoolOp, _ast.UnaryOp,
    _ast.expr_context, _ast.cmpop, _ast.boolop, _ast.unaryop,
)  # fmt: skip


@lru_cache(maxsize=16)
def lines_of(file: str) -> list[str]:
    if not file.endswith(".py"):
        return []
    try:
        with open(file, encoding="utf-8", errors="replace") as source:
            return source.read(_MAX_FILE_BYTES).split("\n")
    except (OSError, ValueError):
        return []


@lru_cache(maxsize=256)
def text_at(file: str, line: int) -> str:
    lines = lines_of(file)
    return lines[line - 1].strip() if 0 < line <= len(lines) else ""


def names_called(text: str) -> set[str]:
    spaced = "".join(each if each.isalnum() or each in "_(" else " " for each in text)
    return {part.rpartition(" ")[2] for part in spaced.split("(")[:-1]} - {""}


@lru_cache(maxsize=64)
def loop_around(file: str, line: int) -> tuple[int, int]:
    """The kind and first line of the innermost `while` loop.

    An idle loop does nothing but wait and print, so only another thread could end it. Any other may be
    counting, or asking the outside.
    """
    lines = lines_of(file)
    start = _loop_start(lines, line - 1)
    if start is None:
        return NO_LOOP, 0
    depth = _indent(lines[start])
    end = next((at for at in range(line, len(lines)) if _indent(lines[at]) <= depth), len(lines))
    if end - start > _MAX_LOOP_LINES:
        return POLLING_LOOP, start + 1
    try:
        text = "\n".join(each[depth:] if _indent(each) < 1000 else "" for each in lines[start:end])
        [loop] = _children(compile(text, file, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True))
    except (SyntaxError, ValueError):
        return POLLING_LOOP, start + 1
    names = {_name_of(node) for node in _walk(loop) if isinstance(node, _ast.Call)}
    if not (names - _PRINTS and _is_idle(loop, line - start)):
        return POLLING_LOOP, start + 1
    return COLLECTIVE_LOOP if names & _COLLECTIVE_TESTS else IDLE_LOOP, start + 1


def _indent(line: str) -> int:
    """A line with no code belongs to any block."""
    code = line.lstrip()
    return len(line) - len(code) if code and code[0] != "#" else 1000


def _loop_start(lines: list[str], index: int) -> int | None:
    depth = 1000
    for at in range(index, -1, -1) if index < len(lines) else ():
        if _indent(lines[at]) < depth:
            depth, word = _indent(lines[at]), lines[at].replace("(", " (").split()[0]
            if word in ("while", "for", "def", "async", "class"):
                return at if word == "while" else None
    return None


def _children(node: _ast.AST) -> list[_ast.AST]:
    values = [getattr(node, field, None) for field in node._fields]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if isinstance(item, _ast.AST)]


def _walk(node: _ast.AST) -> Iterator[_ast.AST]:
    yield node
    for child in _children(node):
        yield from _walk(child)


def _name_of(call: _ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _is_idle(node: _ast.AST, line: int) -> bool:
    if isinstance(node, _ast.Call):
        name = _name_of(node)
        is_here = name in _WAITS and node.lineno <= line <= (node.end_lineno or 0)
        is_plain = sum(isinstance(each, _ast.Call) for each in _walk(node)) == 1
        return name in _PRINTS or (is_plain and (is_here or name in _HARMLESS | _COLLECTIVE_TESTS))
    if isinstance(node, _ast.Assign):
        return isinstance(node.value, _ast.Call) and _is_idle(node.value, line)
    if isinstance(node, _ast.ExceptHandler):
        return all(_is_idle(each, line) for each in node.body)
    return isinstance(node, _PLAIN) and all(_is_idle(each, line) for each in _children(node))
