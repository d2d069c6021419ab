"""Writes the files that are generated from code. Run it in a checkout: `make generate`."""

import json
from collections.abc import Iterator
from pathlib import Path

import click
import yaml

from dev.generate import alerts, scraping
from dev.generate.fleet_dashboard import FLEET
from dev.generate.job_dashboard import JOB
from trainwarden.api import gpumonitor, trainingjob
from trainwarden.api.base import Json
from trainwarden.api.misplaced_fields import with_refusals
from trainwarden.api.schema import root_schema

_NOTICE = "Generated from the models in operator/trainwarden/api by `make generate`. Do not edit."
_MONITORING_NOTICE = "Generated from dev/generate by `make generate`. Do not edit."
_KEEP = {"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def generated_files() -> dict[Path, str]:
    files = {}
    for definition in (with_refusals(trainingjob.DEFINITION), gpumonitor.DEFINITION):
        name = f"{definition['spec']['names']['plural']}.yaml"
        files[Path("crds", name)] = f"# {_NOTICE}\n{_yaml(definition)}"
        # Under templates/, so that Helm upgrades them; kept, so that an uninstall deletes nobody's jobs.
        kept = {**definition["metadata"], "annotations": _KEEP}
        template = _yaml({**definition, "metadata": kept}).replace("{{", '{{ "{{" }}')
        files[Path("charts/trainwarden/templates/crds", name)] = (
            f"# {_NOTICE}\n{{{{- if .Values.crds.enabled }}}}\n{template}{{{{- end }}}}\n"
        )
    reference = [f"<!-- {_NOTICE} -->\n\n# Field reference"]
    reference += [*_reference(trainingjob.DEFINITION), *_reference(gpumonitor.DEFINITION)]
    files[Path("docs/reference.md")] = "\n\n".join(reference) + "\n"
    return files | _monitoring_files()


def _monitoring_files() -> dict[Path, str]:
    chart, examples = Path("charts/trainwarden/files"), Path("examples/monitoring")
    documents: dict[Path, Json] = {
        chart / "rules.yaml": alerts.RULES,
        chart / "worker-endpoint.yaml": scraping.WORKER_ENDPOINT,
        examples / "rules.yaml": alerts.RULES,
        examples / "prometheus.yaml": scraping.PROMETHEUS,
    }
    files = {path: f"# {_MONITORING_NOTICE}\n{_yaml(document)}" for path, document in documents.items()}
    for dashboard in (JOB, FLEET):
        files[chart / f"dashboards/{dashboard.uid}.json"] = json.dumps(dashboard.to_json(), indent=1) + "\n"
    return files


def _yaml(document: Json) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=110)


def _reference(definition: Json) -> Iterator[str]:
    schema = root_schema(definition)
    yield f"## {definition['spec']['names']['kind']}\n\n{schema['description']}"
    for part in ("spec", "status"):
        rows = "\n".join(_rows(part, schema["properties"][part], is_spec=part == "spec"))
        yield f"| Field | Type | Default | Meaning |\n|---|---|---|---|\n{rows}"


def _rows(path: str, schema: Json, *, is_spec: bool) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        default = yaml.safe_dump(field["default"]).split("\n")[0] if field.get("default", {}) != {} else ""
        need = "required" if is_spec and name in schema.get("required", ()) else default and f"`{default}`"
        meaning = field.get("description", "").replace("|", "\\|")
        yield f"| `{path}.{name}` | {_type(field)} | {need} | {meaning} |"
        inner, suffix = (field["items"], "[]") if "items" in field else (field, "")
        yield from _rows(f"{path}.{name}{suffix}", inner, is_spec=is_spec)


def _type(field: Json) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        limit = f", up to {field['maxItems']}" if "maxItems" in field else ""
        return f"list of {_type(field['items'])}{limit}"
    if "maximum" in field:
        return f"{field['type']}, {field.get('minimum', 0)} to {field['maximum']}"
    return "map" if "additionalProperties" in field else str(field.get("type", "number or string"))


@click.command()
@click.option("--check", is_flag=True, help="Write nothing; fail if a file is out of date.")
def generate(check: bool) -> None:
    files = generated_files()
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    if check and stale:
        raise click.ClickException(f"out of date; run `make generate`: {', '.join(map(str, stale))}")
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(files[path])


if __name__ == "__main__":
    generate()
