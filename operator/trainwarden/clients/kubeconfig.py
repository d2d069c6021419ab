"""Which context and namespace kubectl would use."""

import os
from pathlib import Path

import yaml

from trainwarden.api.base import Json

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class KubeconfigError(Exception):
    pass


def resolve(context: str | None) -> tuple[str | None, str]:
    """The context (None in a pod that has no kubeconfig) and its namespace.

    With several files, kubectl uses the first `current-context` but the client library uses the last,
    which could send a restart to the wrong cluster.
    """
    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    configs = [_read(file) for file in files if file.exists()]
    if not configs:
        is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists()
        if is_in_pod and not (context or os.environ.get("KUBECONFIG")):
            return None, _POD_NAMESPACE.read_text().strip()
        raise KubeconfigError(f"there is no kubeconfig at {paths}; set KUBECONFIG")
    context = context or next(filter(None, (each.get("current-context") for each in configs)), None)
    if not context:
        raise KubeconfigError("the kubeconfig has no current context; choose one with --context")
    for entry in (entry for each in configs for entry in each.get("contexts") or []):
        if entry["name"] == context:
            return context, entry["context"].get("namespace") or "default"
    raise KubeconfigError(f'context "{context}" does not exist in {paths}')


def _read(file: Path) -> Json:
    try:
        config = yaml.safe_load(file.read_text()) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        # A parser's message would quote the file, and with it perhaps a credential.
        why = error.strerror if isinstance(error, OSError) else "it is not YAML"
        raise KubeconfigError(f"cannot read the kubeconfig {file}: {why}") from None
    if not isinstance(config, dict):
        raise KubeconfigError(f"{file} is not a kubeconfig")
    return config
