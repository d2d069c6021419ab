"""Converts a plain Job."""

import re

from trainwarden.api.base import Json
from trainwarden.cli.convert import peers
from trainwarden.cli.convert.fields import Field
from trainwarden.cli.convert.pod import convert_pod, find_trainer
from trainwarden.cli.convert.policies import convert_policy


def convert_job(job: Field, image: str | None) -> Json:
    spec = job["spec"]
    template = spec["template"]
    trainer, workers = find_trainer(template), _workers(spec)
    name, subdomain = job["metadata"]["name"].text, template["spec"]["subdomain"].text
    hosts = None
    if name and subdomain:
        peers.rewrite_leader(trainer, peers.host_pattern(re.escape(f"{name}-0.{subdomain}")))
        hosts = peers.host_pattern(rf"{re.escape(name)}-[0-9]+\.{re.escape(subdomain)}")
    peers.flag_stale_references(template, hosts)
    if spec["manualSelector"].parsed is not True:
        spec["selector"].drop_generated()
        spec["manualSelector"].drop_generated()
    if spec["podReplacementPolicy"].text in ("Failed", "TerminatingOrFailed"):
        spec["podReplacementPolicy"].drop_generated()
    restarts = convert_restarts(spec, trainer)
    return {
        # A Job got no RANK or MASTER_ADDR, and a script may act on finding them.
        "framework": "None",
        "workers": workers,
        **convert_pod(template, trainer, {}, image),
        **convert_policy(spec, job["metadata"]),
        **({"restarts": restarts} if restarts else {}),
    }


def _workers(spec: Field) -> int:
    parallelism = spec["parallelism"].take_number(default=1)
    completions = spec["completions"].take_number(default=parallelism)
    if completions > parallelism:
        spec["completions"].refuse(
            f"this Job runs {completions} pods, {parallelism} at a time, but workers all run together"
        )
    if completions < parallelism:
        spec["parallelism"].remark(f"there are {completions} workers, one for each completion")
    mode = spec["completionMode"]
    if mode.text in ("Indexed", "NonIndexed"):
        mode.accept()
    if completions > 1 and mode.text != "Indexed":
        spec["parallelism"].remark("these pods now start together, and one failure restarts them all")
    return completions


def convert_restarts(spec: Field, trainer: Field) -> Json:
    """Of a Job's `spec`."""
    policy = spec["template"]["spec"]["restartPolicy"]
    if policy.text in ("Never", "OnFailure"):
        policy.accept()
    restarts: Json = {}
    if limit := spec["backoffLimitPerIndex"] or spec["backoffLimit"]:
        restarts["limit"] = limit.take_number()
        spec["backoffLimit"].drop("backoffLimitPerIndex is used instead")
    for rule in spec["podFailurePolicy"]["rules"].entries():
        codes, conditions = rule["onExitCodes"], rule["onPodConditions"].entries()
        is_of_trainer = codes["containerName"].text in ("", trainer["name"].text)
        if (rule["action"].text, codes["operator"].text) == ("FailJob", "In") and is_of_trainer:
            restarts.setdefault("fatalExitCodes", []).extend(
                c.take_number() for c in codes["values"].entries()
            )
            for part in (rule["action"], codes["operator"], codes["containerName"]):
                part.accept()
        elif rule["action"].text == "Ignore" and [c["type"].text for c in conditions] == ["DisruptionTarget"]:
            rule["action"].accept()  # a disruption never counts toward restarts.limit
            conditions[0]["type"].accept()
            if conditions[0]["status"].text == "True":
                conditions[0]["status"].accept()
    return restarts
