import copy

import pytest

from trainwarden.manifests.injection import with_collector

CHECKPOINTS = {"name": "checkpoints", "mountPath": "/opt", "subPath": "run"}


def inject(trainer=None, hook=True, **pod):
    trainer = {"name": "trainer", "volumeMounts": [CHECKPOINTS], **(trainer or {})}
    spec = {"containers": [{"name": "other"}, trainer], "initContainers": [{"name": "fetch"}], **pod}
    before = copy.deepcopy(spec)
    result = with_collector(spec, image="ours", pull_policy="Never", hook=hook, checkpoint_dir="/opt")
    assert spec == before and result["containers"][0] == {"name": "other"}
    return result["containers"][1], result["initContainers"][1]


def test_the_launcher_goes_around_the_command_and_leaves_the_arguments():
    trainer, _ = inject({"command": ["torchrun"], "args": ["train.py"]})
    assert (trainer["command"], trainer["args"]) == (
        ["/run/trainwarden/shared/launcher", "--", "torchrun"],
        ["train.py"],
    )
    assert inject({"command": ["x"]}, hook=False)[0]["command"][1:] == ["--no-hook", "--", "x"]


def test_without_a_command_the_library_is_preloaded_and_the_users_ld_preload_is_saved():
    own = [
        {"name": "OWN", "value": "$(TRAINWARDEN_PROGRESS)"},
        {"name": "LD_PRELOAD", "value": "/tcmalloc.so"},
    ]
    spec = {"containers": [{"name": "trainer", "image": "theirs", "env": own}]}
    result = with_collector(spec, image="ours", pull_policy="Never", hook=True, checkpoint_dir=None)
    [trainer], [_, reader] = result["containers"], result["initContainers"]
    assert "command" not in trainer
    assert [variable["name"] for variable in trainer["env"]][:3] == [
        "TRAINWARDEN_PROGRESS",
        "OWN",
        "LD_PRELOAD",
    ]
    assert trainer["env"][2]["value"] == "/run/trainwarden/shared/preload.so"
    assert (reader["image"], reader["env"][1:]) == ("theirs", own)
    assert inject({"env": own}, hook=False)[0]["env"][1:] == own


def test_the_collector_mounts_checkpoints_read_only_and_has_no_probes():
    _, collector = inject()
    seen = {
        "name": "checkpoints",
        "mountPath": "/run/trainwarden/checkpoints",
        "subPath": "run",
        "readOnly": True,
    }
    assert seen in collector["volumeMounts"]
    assert collector["restartPolicy"] == "Always"
    assert not [key for key in collector if key.endswith("Probe")]


@pytest.mark.parametrize(
    ("pod_user", "trainer_user", "collector_user"),
    [(None, None, None), (1000, None, 1000), (1000, 2000, 2000), (0, None, 65532), (1000, 0, 65532)],
)
def test_the_collector_is_the_trainers_user_but_never_root(pod_user, trainer_user, collector_user):
    def context(user):
        return {"securityContext": {} if user is None else {"runAsUser": user}}

    _, collector = inject(context(trainer_user), **context(pod_user))
    assert collector["securityContext"].get("runAsUser") == collector_user


def test_a_guaranteed_pod_stays_guaranteed():
    resources = inject({"resources": {"limits": {"cpu": "8", "memory": "1Gi"}}})[1]["resources"]
    assert resources["requests"] == resources["limits"]
    assert inject()[1]["resources"]["requests"] == {"cpu": "10m", "memory": "32Mi"}


def test_on_the_hosts_network_no_port_is_claimed():
    assert "ports" in inject()[1] and "ports" not in inject(hostNetwork=True)[1]


def test_the_collector_mounts_only_storage_volumes():
    kinds = {"checkpoints": "persistentVolumeClaim", "data": "nfs", "key": "secret", "vault": "csi"}
    mounts = [{"name": name, "mountPath": f"/{name}", "readOnly": True} for name in ("data", "key", "vault")]
    volumes = [{"name": name, kind: {}} for name, kind in kinds.items()]
    _, collector = inject({"volumeMounts": [*mounts, CHECKPOINTS]}, volumes=volumes)
    assert [(mount["name"], mount["readOnly"]) for mount in collector["volumeMounts"][3:]] == [
        ("checkpoints", True),
        ("data", True),
    ]
    assert collector["args"][2:] == [
        "--volume=/opt=/run/trainwarden/checkpoints",
        "--read-only-volume=/data=/run/trainwarden/volumes/1",
    ]
