"""Training scripts by other authors, downloaded into the cache."""

import pickle
import struct
from pathlib import Path

from dev import SetupError
from dev.host.processes import run
from dev.toolchain import cache

_NANOGPT = ("https://github.com/karpathy/nanoGPT", "3adf61e154c3fe3fca428ad6bc3818b27a3b8291")
_MINGPT = ("https://github.com/karpathy/minGPT", "37baab71b9abea1b76ab957409a1cc2fbfba8a26")
# With several ranks, nanoGPT takes a GPU for granted.
_FOR_CPU = (
    "device = f'cuda:{ddp_local_rank}'",
    "torch.cuda.set_device(device)",
    ", device_ids=[ddp_local_rank]",
)


def nanogpt() -> Path:
    return cache.entry("nanogpt", (_NANOGPT, _FOR_CPU), _prepare_nanogpt)


def mingpt() -> Path:
    return cache.entry("mingpt", _MINGPT, lambda folder: _check_out(*_MINGPT, folder))


def _check_out(url: str, commit: str, folder: Path) -> None:
    run(["git", "clone", "--quiet", "--no-checkout", url, folder], timeout=300)
    run(["git", "checkout", "--quiet", commit], cwd=folder)


def _prepare_nanogpt(folder: Path) -> None:
    """Its data set is the bytes of its own README."""
    _check_out(*_NANOGPT, folder)
    source = (folder / "train.py").read_text()
    for part in _FOR_CPU:
        if part not in source:
            raise SetupError(f"nanoGPT's train.py has no `{part}`")
        source = source.replace(part, "")
    (folder / "train.py").write_text(source)
    text, data = (folder / "README.md").read_bytes(), folder / "data/readme"
    data.mkdir()
    for name in ("train.bin", "val.bin"):
        (data / name).write_bytes(struct.pack(f"{len(text)}H", *text))
    (data / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 256}))
