"""Turns the pydantic models into structural CustomResourceDefinitions."""

from collections.abc import Sequence

from trainwarden.api.base import Json, Model
from trainwarden.api.names import Kind

_COPIED = {
    "type", "format", "enum", "default", "required", "pattern", "minimum", "maximum",
    "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties",
}  # fmt: skip
_DROPPED = {"title", "$defs"}


def column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}


def definition(
    kind: Kind, short_name: str, spec: type[Model], status: type[Model], columns: Sequence[Json]
) -> Json:
    """The CRD of a kind. The docstring of `spec` describes the kind."""
    spec_schema, status_schema = structural_schema(spec), _without_defaults(structural_schema(status))
    # Without this default, Helm and Flux would take an object that we have not seen yet for ready.
    status_schema["default"] = {"observedGeneration": -1}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}"},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "shortNames": [short_name],
                "categories": ["trainwarden"],
            },
            "versions": [
                {
                    "name": kind.version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": [
                        *columns,
                        column("Age", ".metadata.creationTimestamp", "date"),
                    ],
                    "schema": {
                        "openAPIV3Schema": {
                            "type": "object",
                            "description": spec_schema["description"],
                            "required": ["spec"],
                            "properties": {
                                "apiVersion": {"type": "string"},
                                "kind": {"type": "string"},
                                "metadata": {"type": "object"},
                                "spec": spec_schema,
                                "status": status_schema,
                            },
                        }
                    },
                }
            ],
        },
    }


def root_schema(crd: Json) -> Json:
    schema: Json = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return schema


def structural_schema(model: type[Model]) -> Json:
    schema = model.model_json_schema(by_alias=True)
    return _convert(schema, schema.get("$defs", {}))


def _convert(schema: Json, definitions: Json) -> Json:
    if "$ref" in schema:
        return _convert(_overlay(definitions[schema["$ref"].rpartition("/")[2]], schema, "$ref"), definitions)
    if "anyOf" in schema:
        options = [option for option in schema["anyOf"] if option != {"type": "null"}]
        if len(options) != 1:
            raise ValueError(f"a CRD cannot hold the union {options}")
        return _convert(_overlay(options[0], schema, "anyOf"), definitions)
    result: Json = {}
    for keyword, value in schema.items():
        if keyword in _DROPPED or (keyword == "default" and value in (None, [])):
            continue
        if keyword == "description":
            result[keyword] = " ".join(value.split())
        elif keyword == "properties":
            result[keyword] = {name: _convert(field, definitions) for name, field in value.items()}
        elif keyword == "additionalProperties" and value is True:
            result["x-kubernetes-preserve-unknown-fields"] = True
        elif keyword in ("items", "additionalProperties"):
            result[keyword] = _convert(value, definitions)
        elif keyword == "const":
            result["enum"] = [value]
        elif keyword in _COPIED or keyword.startswith("x-kubernetes-"):
            result[keyword] = value
        else:
            raise ValueError(f"a CRD cannot hold the schema keyword {keyword}")
    if isinstance(result.get("default"), dict):
        # The server fills a nested model's own defaults into `{}`; an empty map needs no default.
        result["default"] = {}
        if "properties" not in result:
            del result["default"]
    if result.get("properties") == {}:
        del result["properties"]  # the server drops it, which Argo CD would show as drift for ever
    return result


def _overlay(inner: Json, outer: Json, without: str) -> Json:
    merged = {**inner, **{keyword: value for keyword, value in outer.items() if keyword != without}}
    if checks := [*inner.get("x-kubernetes-validations", []), *outer.get("x-kubernetes-validations", [])]:
        merged["x-kubernetes-validations"] = checks
    return merged


def _without_defaults(schema: Json) -> Json:
    """A status holds what the operator wrote and nothing else."""
    result = {keyword: value for keyword, value in schema.items() if keyword != "default"}
    if "properties" in result:
        result["properties"] = {
            name: _without_defaults(field) for name, field in result["properties"].items()
        }
    if "items" in result:
        result["items"] = _without_defaults(result["items"])
    return result
