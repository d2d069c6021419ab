"""What `--code` ships, and how a pod unpacks it."""

import io
import os
import random
import subprocess
import sys
import zipfile

import pytest

from trainwarden import InvalidJob
from trainwarden.collector.unpack import unpack
from trainwarden.sdk.code import pack

KEY = "-----BEGIN " + "PRIVATE KEY-----\\n" + "A" * 64


def write(folder, files):
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, "x")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("start", [".", "src"])
def test_it_ships_what_git_would_not_ignore(tmp_path, start):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    names = [
        "a.py",
        "a.log",
        "keep.log",
        "out/x",
        "out/keep.log",
        "deep/out",
        "deep/top",
        "top",
        "mine",
        "b c",
    ]
    write(tmp_path, [f"{folder}{name}" for folder in ("", "src/", "src/sub/") for name in names])
    rules = {
        ".gitignore": "\ufeff*.log\r\n!keep.log\r\nout/\r\n/top\r\n# a.py\r\n",
        "src/sub/.gitignore": "!a.log\n*.py",
    }
    write(tmp_path, rules | {".git/info/exclude": "mine\n"})
    git = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard"]
    listed = subprocess.run(git, cwd=tmp_path / start, capture_output=True, text=True, check=True).stdout
    assert sorted(pack(tmp_path / start).files) == sorted(listed.split("\0")[:-1])


def test_credentials_stay_at_home_unless_named(tmp_path):
    keys = [".env", ".env.local", "prod.ENV", "sub/id_ed25519", "tls.key", "ca.pem", ".netrc", "kubeconfig"]
    write(
        tmp_path, [*keys, ".aws/config", ".git/config", "sub/.git", "train.py", "env.py", ".venv/pyvenv.cfg"]
    )
    write(tmp_path, {"account.json": f'{{"private_key": "{KEY}"}}'})
    (tmp_path / "innocent").symlink_to(".env")
    (tmp_path / "copy").symlink_to("account.json")
    code = pack(tmp_path, include=["sub"])
    assert code.files == ["env.py", "train.py"] == zipfile.ZipFile(io.BytesIO(code.archive)).namelist()
    assert code.keys == sorted([*keys, ".aws", "account.json", "copy"])
    assert (code.links, code.ignored) == (["innocent"], [".venv"])
    asked = pack(tmp_path, include=[".env", "./account.json"], exclude=["*.py", "innocent", "copy"])
    assert asked.files == [".env", "account.json"] and ".env" not in asked.keys


def test_links_become_copies_if_they_stay_inside(tmp_path):
    write(tmp_path, ["outside/x", "job/lib/a.py", "job/b.py"])
    for link, target in {
        "c.py": "b.py",
        "more": "lib",
        "out": "../outside",
        "gone": "x",
        "loop": "loop",
    }.items():
        (tmp_path / "job" / link).symlink_to(target)
    os.mkfifo(tmp_path / "job/pipe")
    code = pack(tmp_path / "job")
    assert (code.files, code.links) == (["b.py", "c.py", "lib/a.py", "more/a.py"], ["gone", "loop", "out"])
    with pytest.raises(InvalidJob, match="there is no"):
        pack(tmp_path / "job", include=["../outside/x"])


@pytest.mark.parametrize("fault", ["100 MiB is the limit", "20 MiB when compressed"])
def test_too_much_is_refused_with_the_largest_files(tmp_path, fault):
    write(tmp_path, {"a.py": "x", "data/model.bin": random.Random(1).randbytes(21 * 2**20)})
    if "100" in fault:
        os.truncate(tmp_path / "data/model.bin", 2**40)
    with pytest.raises(InvalidJob, match=f"{fault}.* largest are data/model.bin"):
        pack(tmp_path)


def test_an_empty_or_missing_folder_is_refused(tmp_path):
    for folder, why in ((tmp_path, "no file"), (tmp_path / "typo", "not a folder")):
        with pytest.raises(InvalidJob, match=why):
            pack(folder)


def test_a_pod_gets_the_same_files_and_any_user_may_write_there(tmp_path):
    write(tmp_path / "job", {"run.sh": "x", "pkg/é.py": b"\xff\r\n"})
    (tmp_path / "job/run.sh").chmod(0o700)
    archive = pack(tmp_path / "job").archive
    write(tmp_path / "parts", {"part-00": archive[:9], "part-01": archive[9:]})
    command = [sys.executable, "-m", "trainwarden.collector.unpack", tmp_path / "parts", tmp_path / "pod"]
    subprocess.run(command, check=True)
    modes = {path.name: path.stat().st_mode & 0o777 for path in (tmp_path / "pod").rglob("*")}
    assert modes == {"run.sh": 0o777, "pkg": 0o777, "é.py": 0o666}
    assert (tmp_path / "pod/pkg/é.py").read_bytes() == b"\xff\r\n"
    (tmp_path / "parts/part-01").unlink()
    assert "cannot be unpacked" in subprocess.run(command, capture_output=True, text=True).stderr


def test_unpacking_stays_inside_its_folder(tmp_path):
    link, buffer = zipfile.ZipInfo("link"), io.BytesIO()
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(link, "..")
        for name in ("../up", f"{tmp_path}/absolute", "a/../../around"):
            archive.writestr(name, "x")
    unpack(buffer.getvalue(), tmp_path / "pod")
    assert os.listdir(tmp_path) == ["pod"] and not (tmp_path / "pod/link").is_symlink()
