"""Converts what a PyTorchJob and a TFJob share: a template for each type of replica, and a runPolicy."""

import re
from dataclasses import dataclass, replace

from trainwarden.api.base import Json
from trainwarden.cli.convert import peers
from trainwarden.cli.convert.fields import Field, Note, Outcome, by_key
from trainwarden.cli.convert.pod import convert_pod, find_trainer
from trainwarden.cli.convert.policies import convert_policy, duration


@dataclass(frozen=True)
class Replica:
    spec: Field
    count: int
    trainer: Field

    @property
    def type(self) -> str:
        return str(self.spec.key)


def read_replicas(specs: Field, types: tuple[str, ...], container: str) -> list[Replica]:
    """Those of these types that have pods, in this order. Kubeflow takes a type in any letter case."""
    if not specs:
        specs.refuse("is missing")
    replicas = []
    for spec in (spec for kind in types for key, spec in specs.mapping().items() if key.lower() == kind):
        if count := spec["replicas"].take_number(default=1):
            replicas.append(Replica(spec, count, find_trainer(spec["template"], container)))
        else:
            spec.drop("it has no replicas")
    if not replicas:
        specs.refuse(f"has no replicas of the type {' or '.join(kind.title() for kind in types)}")
    return replicas


def convert_replicas(
    job: Field, replicas: list[Replica], variables: dict[str, str], image: str | None
) -> Json:
    """The first replica becomes worker 0, and the template of the last is used for all."""
    *others, main = replicas
    workers = sum(replica.count for replica in replicas)
    name = re.escape(job["metadata"]["name"].text)
    for replica in replicas:
        if name:
            peers.rewrite_leader(replica.trainer, peers.host_pattern(f"{name}-{replicas[0].type.lower()}-0"))
        if others:
            peers.rewrite_ranks(replica.trainer)
        replica.spec["template"]["spec"]["restartPolicy"].drop("Kubeflow uses the replica's restartPolicy")
    template, trainer = main.spec["template"], main.trainer
    for other in others:
        template, trainer = _with_mounts(template, trainer, other)
    hosts = peers.host_pattern(f"{name}-(?:master|chief|worker)-[0-9]+") if name else None
    peers.flag_stale_references(template, hosts)
    if workers > 1 and peers.mentions(trainer, r"\$[{(]?(HOSTNAME|hostname)"):
        trainer.remark(f"it reads its host name, which has changed; for its index use {peers.WORKER}")
    spec = {"workers": workers, **convert_pod(template, trainer, variables, image)}
    spec |= _run_policy(job, spec, main.spec["restartPolicy"])
    for other in others:
        for key in ("template", "restartPolicy"):
            _compare(other.spec[key], main.spec[key], other.type, main.type)
    return spec


def _with_mounts(template: Field, trainer: Field, leader: Replica) -> tuple[Field, Field]:
    """Adds the volumes that only the leader mounts, since rank 0 is the one that writes the results."""
    pod, own = template["spec"], by_key(leader.spec["template"]["spec"]["volumes"])
    mounts, volumes = by_key(trainer["volumeMounts"]), by_key(pod["volumes"])
    shared = set(volumes)
    for path, mount in by_key(leader.trainer["volumeMounts"]).items():
        name = mount["name"].text
        if path not in mounts and name not in shared and (volume := own.get(name)):
            mount.remark("all workers now mount it")
            mounts[path], volumes[name] = mount, volume
    if shared == set(volumes):
        return template, trainer
    extended = _with(trainer, volumeMounts=list(mounts.values()))
    containers = [extended if each is trainer else each for each in pod["containers"].entries()]
    pod = _with(pod, containers=containers, volumes=list(volumes.values()))
    return replace(template, content=template.mapping() | {"spec": pod}), extended


def _with(parent: Field, **lists: list[Field]) -> Field:
    new = {key: replace(parent[key], content=entries) for key, entries in lists.items()}
    return replace(parent, content=parent.mapping() | new)


def _compare(other: Field, used: Field, other_type: str, used_type: str) -> None:
    """What is the same in both shares the result of the one that was used."""
    if not other:
        if any(leaf.result == Note(Outcome.CARRIED) and leaf.content for leaf in used.leaves()):
            used.remark(f"the {other_type} did not have this, and now does")
    elif other.children and type(other.content) is type(used.content) and _are_comparable(other, used):
        mine, theirs = by_key(other), by_key(used)
        for key in mine | theirs:
            _compare(mine.get(key, Field()), theirs.get(key, Field()), other_type, used_type)
    elif other.content == used.content:
        other.result = other.result or used.result
    elif other.content in ({}, []):
        other.accept()
        _compare(Field(), used, other_type, used_type)
    else:
        name = other["name"].text if other.parent is not None and other.parent.key == "env" else ""
        difference = "which differs here" if used else f"which does not have {name or 'this'}"
        other.drop(f"all pods use the {used_type}'s template, {difference}")


def _are_comparable(one: Field, other: Field) -> bool:
    return one.key not in ("command", "args") or len(one.children) == len(other.children)


def _run_policy(job: Field, pod: Json, restart_policy: Field) -> Json:
    policy = job["spec"]["runPolicy"]
    if not policy:
        policy = job["spec"]  # where these fields were before version 1.3 of Kubeflow's operator
    spec = convert_policy(policy, job["metadata"])
    cleaning = policy["cleanPodPolicy"]
    if cleaning.text == "All" and "deletePodsAfter" not in spec:
        spec["deletePodsAfter"] = "1s"
        cleaning.accept()
    elif cleaning.text in ("None", "Running"):
        cleaning.changed("pods are stopped when the job ends, and deleted after deletePodsAfter")
    cleaning.drop("deletePodsAfter says when pods are deleted")
    scheduling = policy["schedulingPolicy"]
    if scheduling["priorityClass"] and "priorityClassName" not in pod:
        spec["priorityClassName"] = scheduling["priorityClass"].take()
    if timeout := scheduling["scheduleTimeoutSeconds"]:
        spec["scheduleTimeout"] = duration(timeout)
    scheduling.drop("no PodGroup is made; the operator starts a job only when all its workers fit")
    return spec | _restarts(restart_policy, policy["backoffLimit"])


def _restarts(policy: Field, limit: Field) -> Json:
    if policy.text == "Never":
        policy.changed("as restarts.limit 0, a stall also fails the job; raise the limit to restart it")
        limit.drop("with restartPolicy Never, nothing is retried")
        return {"restarts": {"limit": 0}}
    if policy.text == "ExitCode":
        policy.changed("every exit code is retried; list those that must not be in restarts.fatalExitCodes")
    elif policy.text == "OnFailure" and limit:
        policy.accept()
    elif policy.text in ("OnFailure", "Always"):
        policy.changed("a failure restarts all workers, up to restarts.limit times")
    policy.drop("it is not one of Kubeflow's restart policies")
    return {"restarts": {"limit": limit.take_number()}} if limit else {}
