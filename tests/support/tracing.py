"""Programs for `trace` to look at."""

from dev import REPO
from dev.host.processes import run

WAITS = REPO / "tests/e2e/programs/waits.py"
SLOW_MOUNT = REPO / "dev/local/slow_mount.py"
_STAND_IN = REPO / "tests/e2e/programs/gpu_stand_in.cpp"
_LIBRARIES = {"cuda": ("libcudart.so.12", "libnccl.so.2"), "hip": ("libamdhip64.so.6", "librccl.so.1")}


def build_gpu_stand_in(folder, runtime="cuda"):
    """A C++ trainer, and beside it two libraries that have the real ones' names."""
    compiler = ["c++", "-O1", f"-DSYNCHRONIZE={runtime}StreamSynchronize", _STAND_IN]
    for part, library in zip(("RUNTIME", "COLLECTIVES"), _LIBRARIES[runtime], strict=True):
        run([*compiler, f"-D{part}", "-shared", "-fPIC", "-o", folder / library])
    linked = [f"-L{folder}", *(f"-l:{each}" for each in _LIBRARIES[runtime]), "-Wl,-rpath,$ORIGIN"]
    run([*compiler, *linked, "-o", folder / "train"])
    return folder / "train"
