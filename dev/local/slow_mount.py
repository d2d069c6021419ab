"""`python -m dev.local.slow_mount FOLDER SECONDS`: a real file system with one file, which is slow to read.

It speaks the kernel's FUSE protocol itself, so that no library has to be installed. Run it in a mount
namespace of its own. SIGSTOP makes it a hung mount.
"""

import ctypes
import errno
import os
import stat
import struct
import sys
import threading
import time
from contextlib import suppress

FILE = "shard"

_LOOKUP, _GETATTR, _OPEN, _READ, _STATFS, _INIT, _OPENDIR, _READDIR = 1, 3, 14, 15, 17, 26, 27, 28
_RELEASES, _UNANSWERED = (18, 25, 29), (2, 36, 42)
_ROOT_NODE, _FILE_NODE = 1, 2
_FILE_BYTES = 1024 * 1024
_DIRECT_IO = 1
_REQUEST = struct.Struct("IIQQ16x")


def _attributes(node: int) -> bytes:
    mode = stat.S_IFDIR | 0o555 if node == _ROOT_NODE else stat.S_IFREG | 0o444
    return struct.pack("QQ44xII20x", node, _FILE_BYTES, mode, 1)


def _reply(operation: int, node: int, body: bytes) -> bytes | int:
    """The answer, or an error number."""
    if operation == _READ:
        return bytes(struct.unpack_from("16xI", body)[0])
    if operation == _READDIR:
        entry = struct.pack("QQII8s", _FILE_NODE, 1, len(FILE), stat.S_IFREG >> 12, FILE.encode())
        return b"" if struct.unpack_from("8xQ", body)[0] else entry
    if operation == _LOOKUP and body.rstrip(b"\0") != FILE.encode():
        return errno.ENOENT
    return {
        _INIT: struct.pack("IIII4xI40x", 7, 26, 0, 0, 4096),
        _LOOKUP: struct.pack("QQQQ8x", _FILE_NODE, 0, 3600, 3600) + _attributes(_FILE_NODE),
        _GETATTR: struct.pack("Q8x", 3600) + _attributes(node),
        _OPEN: struct.pack("QI4x", 0, _DIRECT_IO),
        _OPENDIR: bytes(16),
        _STATFS: bytes(80),
        **dict.fromkeys(_RELEASES, b""),
    }.get(operation, errno.ENOSYS)


def _serve(device: int, seconds: float) -> None:
    while True:
        request = os.read(device, 64 * 1024)
        _, operation, number, node = _REQUEST.unpack_from(request)
        if operation in _UNANSWERED:
            continue
        if operation == _READ:
            time.sleep(seconds)
        reply = _reply(operation, node, request[_REQUEST.size :])
        error, body = (-reply, b"") if isinstance(reply, int) else (0, reply)
        with suppress(FileNotFoundError):  # the asker has gone
            os.write(device, struct.pack("IiQ", 16 + len(body), error, number) + body)


def main() -> None:
    folder, seconds = sys.argv[1], float(sys.argv[2])
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()},allow_other"
    if ctypes.CDLL(None, use_errno=True).mount(b"slow", folder.encode(), b"fuse", 0, options.encode()):
        sys.exit(f"cannot mount {folder}: {os.strerror(ctypes.get_errno())}")
    for _ in range(3):
        threading.Thread(target=_serve, args=(device, seconds), daemon=True).start()
    print("mounted", flush=True)
    _serve(device, seconds)


if __name__ == "__main__":
    main()
