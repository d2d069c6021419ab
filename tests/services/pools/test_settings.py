import re
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from trainwarden.api.pools import PROVIDERS, PoolProvider
from trainwarden.api.schema import structural_schema

GKE = {"project": "lab", "location": "us-central1", "cluster": "ml", "nodePool": "v100"}
AKS = {"subscription": "sub", "resourceGroup": "lab", "cluster": "ml", "agentPool": "v100"}


def fields(schema):
    for field in schema.get("items", schema).get("properties", {}).values():
        yield field
        yield from fields(field)


def test_every_field_is_described_and_bounded():
    schema = structural_schema(PoolProvider)
    assert tuple(schema["properties"]) == PROVIDERS
    for field in fields(schema):
        assert field["description"]
        if field["type"] in ("string", "array"):
            assert {"maxLength", "maxItems", "enum"} & set(field), field


@pytest.mark.parametrize(
    "settings",
    [
        {"webhook": {"url": "power.example.com"}},
        {"webhook": {"url": "https://admin:password@power.example.com/"}},
        {"webhook": {"url": "https://power.example.com", "token": {"name": "kube-system/x", "key": "k"}}},
        {"redfish": {"secretName": "bmc", "machines": []}},
        {"gke": GKE | {"nodePool": "../other"}},
        {"gke": GKE | {"cluster": ".."}},
        {"aks": AKS | {"resourceGroup": ".."}},
        {"aks": AKS | {"agentPool": "v100?x="}},
    ],
)
def test_refuses(settings):
    with pytest.raises(ValidationError):
        PoolProvider.model_validate(settings)


def test_the_manual_has_a_valid_example_of_every_provider():
    manual = (Path(__file__).parents[3] / "docs" / "pool-providers.md").read_text()
    blocks = [yaml.safe_load(block) for block in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)]
    examples = [block["pool"] for block in blocks if "pool" in block]
    assert tuple(name for example in examples for name in example) == PROVIDERS
    for example in examples:
        assert (
            PoolProvider.model_validate(example).model_dump(mode="json", by_alias=True, exclude_unset=True)
            == example
        )


def test_the_aks_page_puts_the_exporter_on_the_nodes_that_it_makes():
    page = (Path(__file__).parents[3] / "docs" / "aks.md").read_text()
    label, value = re.findall(r"--labels (\S+)=(\S+)", page)[0]
    [taint] = re.findall(r"--node-taints (\S+)=", page)
    values = {name: yaml.safe_load(text) for name, text in re.findall(r"--set-json '(\w+)=(.*?)'", page)}
    assert values == {"nodeSelector": {label: value}, "tolerations": [{"key": taint, "operator": "Exists"}]}
