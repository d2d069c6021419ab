"""`python -m dev.toolchain.conda PREFIX SPEC...` installs conda-forge packages, with no need for conda."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

from dev.toolchain import cache


async def install(prefix: Path, specs: list[str]) -> None:
    downloads = cache.root() / "conda"
    # Without __cuda, a machine that has a GPU gets the same small CPU builds as any other.
    virtual = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=[package for package in virtual if package.name.normalized != "__cuda"],
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads can still be running, and now and then crash an interpreter that is shutting down.
    os._exit(0)
