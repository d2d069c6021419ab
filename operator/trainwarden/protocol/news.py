"""A pod's hint that its `/state` has changed: one UDP datagram, which may be lost or forged.

It carries no facts. It only makes the operator ask the pod again.
"""

import re

# On `GET /state`: the UDP port at the asker's own address that wants news.
NEWS_HEADER = "Trainwarden-News-Port"

_MAGIC = b"trainwarden/1 "
_POD_UID = re.compile(rb"[0-9A-Za-z-]{1,64}")


def encode(pod_uid: str) -> bytes:
    return _MAGIC + pod_uid.encode()


def decode(datagram: bytes) -> str | None:
    """The pod's UID, or None if this is not news."""
    if datagram.startswith(_MAGIC) and _POD_UID.fullmatch(datagram, len(_MAGIC)):
        return datagram.removeprefix(_MAGIC).decode()
    return None
