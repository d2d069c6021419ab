"""The init container that unpacks a job's code: `python -m trainwarden.collector.unpack PARTS FOLDER`."""

import io
import os
import sys
import zipfile
import zlib
from pathlib import Path

from trainwarden.protocol.code import MAX_FILES, MAX_UNPACKED_BYTES


def unpack(archive: bytes, folder: Path) -> None:
    """`extract` makes no links, and takes `..` and a leading `/` out of names, so all stays in the folder."""
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        entries = files.infolist()
        if len(entries) > MAX_FILES or sum(each.file_size for each in entries) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it holds more than {MAX_FILES} files or {MAX_UNPACKED_BYTES >> 20} MiB")
        for entry in entries:
            path = files.extract(entry, folder)
            if entry.external_attr >> 16 & 0o100 and not entry.is_dir():
                os.chmod(path, 0o777)


def main() -> None:
    parts, folder = map(Path, sys.argv[1:])
    os.umask(0)  # the trainer may run as any user, and scripts write beside themselves
    try:
        unpack(b"".join(part.read_bytes() for part in sorted(parts.glob("part-*"))), folder)
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        sys.exit(f"The archive in spec.code cannot be unpacked: {error}")


if __name__ == "__main__":
    main()
