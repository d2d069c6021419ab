"""A command sent straight to the collector, ahead of the annotation that makes it last.

A busy kubelet can take over 30 s to show a pod its new annotation. So the operator also posts the command,
with a token. The pod knows only the token's digest, from an annotation: it takes the right to patch the pod
to name a token, and the right to read it reveals none.
"""

import hashlib

PATH = "/command"
COMMAND_HEADER = "Trainwarden-Command"
TOKEN_HEADER = "Trainwarden-Token"
DIGEST_ANNOTATION = "trainwarden.dev/token-digest"


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
