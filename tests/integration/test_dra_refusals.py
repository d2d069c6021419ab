"""A job says so when its claims cannot be made, or its devices are not handed over."""

import pytest

from dev.cluster.api import ApiError
from dev.fakes.dra_devices import nvidia_gpus
from dev.host.waiting import wait_for
from tests.support.dra import claim_spec, dra_object
from tests.support.jobs import bound_pods, message_of, name_of
from tests.support.workers import plain_job, set_trainer

pytestmark = pytest.mark.long


def submit(api, control_plane):
    control_plane.add_dra_node(api.namespace, nvidia_gpus(1))
    wanted = {"vendor": "CUDA", "nodeSelector": {"kubernetes.io/hostname": api.namespace}}
    api.apply(plain_job(accelerators=[wanted]))


def test_a_policy_that_refuses_its_claims_is_named(api, control_plane, operator):
    name, version = api.namespace, "admissionregistration.k8s.io/v1"
    claims = {"apiGroups": ["resource.k8s.io"], "apiVersions": ["*"], "resources": ["resourceclaims"]}
    policy = {
        "matchConstraints": {"resourceRules": [claims | {"operations": ["CREATE"]}]},
        "validations": [{"expression": f"request.namespace != '{name}'", "message": "ask the GPU team"}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)):
        api.apply({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})

    def is_enforced():
        try:
            api.create(dra_object("ResourceClaim", "probe", claim_spec()))
        except ApiError as error:
            return "ask the GPU team" in str(error)
        api.delete("ResourceClaim", "probe")
        return False

    wait_for(is_enforced)
    submit(api, control_plane)
    assert "ResourceClaims cannot be created" in message_of(
        api, "Scheduled", "CreationRefused", containing="ask the GPU team"
    )
    api.delete("ValidatingAdmissionPolicyBinding", name)
    assert len(bound_pods(api, 1)) == 1


def test_a_driver_that_fails_on_the_node_is_named(api, control_plane, operator):
    submit(api, control_plane)
    [pod] = bound_pods(api, 1)
    set_trainer(api, pod, "Pending", {"waiting": {"reason": "ContainerCreating"}})
    subject = {"namespace": api.namespace, "name": name_of(pod), "uid": pod["metadata"]["uid"]}
    event = {"type": "Warning", "reason": "FailedPrepareDynamicResources", "message": "is not registered"}
    api.create(
        {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "no"}, "involvedObject": subject, **event}
    )
    assert "is not registered" in message_of(api, "Progressing", "DevicesNotPrepared")
