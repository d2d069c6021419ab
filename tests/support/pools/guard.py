"""Stops a look-up or a connection that would leave this machine, before it is made."""

import ipaddress
import sys

_CALLS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")


class LeftLoopback(BaseException):
    """Not an Exception, so that no client mistakes it for a network fault and tries again."""


class Guard:
    def __init__(self):
        self.active = False
        self.allowed = []
        self.stopped = []
        sys.addaudithook(self._audit)  # cannot be removed, hence `active`

    def _audit(self, event, args):
        if not self.active:
            return
        if event in _LOOKUPS and args[0] is not None:
            host = args[0]
        elif event in _CALLS and isinstance(args[1], tuple):
            host = args[1][0]
        else:
            return
        if not _is_loopback(host):
            self.stopped.append(host)
            raise LeftLoopback(f"{event} to {host}")
        self.allowed.append(host)


def _is_loopback(host):
    name = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


GUARD = Guard()
