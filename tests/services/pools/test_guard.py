import socket
import sys

import pytest

from tests.support.pools.fake_webhook import FakeWebhook
from tests.support.pools.guard import LeftLoopback


async def test_sees_real_connections(loopback_only, serve):
    platform = await serve(FakeWebhook())
    loopback_only.allowed.clear()
    await platform.remove("gpu-0")
    assert "127.0.0.1" in loopback_only.allowed
    loopback_only.allowed.clear()
    socket.getaddrinfo("localhost", 80)
    assert loopback_only.allowed == ["localhost"]


def test_stops_any_other_host(loopback_only):
    """Raises only the audit events that come before such calls. No socket is involved."""
    with pytest.raises(LeftLoopback):
        sys.audit("socket.connect", None, ("192.0.2.1", 80))
    with pytest.raises(LeftLoopback):
        sys.audit("socket.getaddrinfo", "host.invalid", 80, 0, 0, 0)
    assert loopback_only.stopped == ["192.0.2.1", "host.invalid"]
    loopback_only.stopped.clear()
