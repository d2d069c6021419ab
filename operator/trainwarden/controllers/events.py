"""Posts Kubernetes Events. Losing one never fails a reconciliation."""

import logging
import time

from trainwarden.api.base import format_time, printable
from trainwarden.api.cluster import Meta
from trainwarden.api.names import EVENTS, Kind
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.decisions.reporting import Notice

log = logging.getLogger(__name__)

_MAX_EVENT_MESSAGE = 1024


async def post_event(kube: Kube, kind: Kind, about: Meta, notice: Notice) -> None:
    now = format_time(time.time())
    message = printable(notice.message, _MAX_EVENT_MESSAGE)
    log.info("%s %s: %s: %r", kind.name, "/".join(filter(None, about.key)), notice.reason, message)
    event = {
        "metadata": {
            "name": f"{about.name[:200].rstrip('.-')}.{time.time_ns():x}",
            "namespace": about.namespace or "default",
        },
        "involvedObject": {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
        "type": "Warning" if notice.warning else "Normal",
        "reason": notice.reason,
        "message": message,
        "source": {"component": "trainwarden"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await kube.create(EVENTS, event)
    except ApiError as error:
        log.warning("an Event was lost: %s", error)
