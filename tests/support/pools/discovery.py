"""Holds requests and replies to Google's discovery documents."""

import json
import re
from functools import cache
from importlib.resources import files

_TYPES = {"string": str, "integer": int, "boolean": bool, "array": list, "object": dict}
_METHODS = {
    "container": ["projects.locations.clusters.nodePools.get"],
    "compute": [
        "instanceGroupManagers.get",
        "instanceGroupManagers.listManagedInstances",
        "instanceGroupManagers.createInstances",
        "instanceGroupManagers.deleteInstances",
        "instances.get",
        "zoneOperations.get",
    ],
}


class Method:
    def __init__(self, document, name):
        *resources, verb = name.split(".")
        node = document
        for resource in resources:
            node = node["resources"][resource]
        self.name = name
        self.definition = node["methods"][verb]
        self.schemas = document["schemas"]
        self.pattern = re.sub(
            r"\{\w+\}", "([^/]+)", f"/{document['servicePath']}{self.definition['flatPath']}"
        )

    def check_request(self, query, body):
        for name in query:
            assert self.definition["parameters"][name]["location"] == "query"
        if "request" in self.definition:
            self.check(body, self.definition["request"])
        else:
            assert body is None

    def check_reply(self, body):
        self.check(body, self.definition["response"])

    def check(self, value, schema):
        schema = self.schemas[schema["$ref"]] if "$ref" in schema else schema
        assert isinstance(value, _TYPES[schema["type"]]), (value, schema["type"])
        assert value in schema.get("enum", [value])
        if isinstance(value, list):
            for item in value:
                self.check(item, schema["items"])
        elif isinstance(value, dict):
            for key, item in value.items():
                assert key in schema["properties"], f"Google defines no field {key}"
                self.check(item, schema["properties"][key])


@cache
def _methods():
    folder = files("googleapiclient") / "discovery_cache" / "documents"
    documents = {api: json.loads((folder / f"{api}.v1.json").read_text()) for api in _METHODS}
    return [Method(documents[api], name) for api, names in _METHODS.items() for name in names]


def find_method(verb, path):
    """The method that a request calls, and the parameters in its path."""
    for method in _methods():
        if method.definition["httpMethod"] == verb and (match := re.fullmatch(method.pattern, path)):
            return method, match.groups()
    raise AssertionError(f"Google defines no {verb} {path} among the methods that the manual lists")
