"""Rewrites the host names and ranks with which a manifest's pods find each other."""

import re

from trainwarden.cli.convert.fields import Field

LEADER = "$(TRAINWARDEN_LEADER)"
WORKER = "$(TRAINWARDEN_WORKER)"

_FIXED_RANK = re.compile(r"(--(?:node|machine)[-_]rank(?:=|[ \t]+))[0-9]+(?![\w.])")
_RANK_FLAG = re.compile(r"--(?:node|machine)[-_]rank")
_LOCAL_MASTER = re.compile(r"(--master[-_]addr(?:=|[ \t]+))(?:localhost|127\.0\.0\.1)(?![\w.-])")
_KUBEFLOW_LABELS = re.compile(r"(?:training\.kubeflow\.org|jobset\.sigs\.k8s\.io)/[\w-]+")


def host_pattern(name: str) -> re.Pattern[str]:
    """Matches a host name, given as a pattern, with or without its domain, but not in a file's path."""
    return re.compile(rf"(?:(?<=://)|(?<![\w./-])){name}(?:\.[a-z0-9-]+)*(?![\w-])")


def rewrite_leader(trainer: Field, leader: re.Pattern[str]) -> None:
    for word in _words(trainer) + [variable["value"] for variable in trainer["env"].entries()]:
        _rewrite(word, leader, LEADER, f"the host name of the first pod is now {LEADER}")


def rewrite_ranks(trainer: Field) -> None:
    """Pods that had a template each now share one, so it cannot hold one pod's rank or `localhost`."""
    reason = f"all workers run this command, so the rank is now {WORKER}"
    words = _words(trainer)
    for before, word in zip([Field(), *words], words, strict=False):
        _rewrite(word, _FIXED_RANK, rf"\1{WORKER}", reason)
        _rewrite(word, _LOCAL_MASTER, rf"\1{LEADER}", f"all workers run this command, so it now has {LEADER}")
        if _RANK_FLAG.fullmatch(before.text):
            _rewrite(word, re.compile(r"\A[0-9]+\Z"), WORKER, reason)
    _rewrite(trainer["env"].named("NODE_RANK")["value"], re.compile(r"\A[0-9]+\Z"), WORKER, reason)


def flag_stale_references(template: Field, hosts: re.Pattern[str] | None) -> None:
    """Remarks on what still refers to the old pods."""
    for leaf in template.leaves():
        if leaf.result or not isinstance(leaf.content, str):
            continue
        if hosts and (found := hosts.search(leaf.content)):
            leaf.remark(f"it names the host {found[0]}, which will not exist; edit it")
        if found := _KUBEFLOW_LABELS.search(leaf.content):
            leaf.remark(f"the pods will not have {found[0]}; edit it")


def mentions(trainer: Field, pattern: str) -> bool:
    return any(re.search(pattern, word.text) for word in _words(trainer))


def _words(trainer: Field) -> list[Field]:
    return trainer["command"].entries() + trainer["args"].entries()


def _rewrite(word: Field, pattern: re.Pattern[str], replacement: str, reason: str) -> None:
    if not word.result and pattern.search(word.text):
        word.content, word.parsed = pattern.sub(replacement, word.text), None
        word.remark(reason)
