"""Packs a working folder: what git would not ignore, without keys, in a zip archive."""

import io
import os
import re
import stat
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from trainwarden.protocol.code import MAX_FILES, MAX_PARTS, MAX_UNPACKED_BYTES, PART_BYTES
from trainwarden.sdk.errors import InvalidJob

_MAX_PACKED_BYTES = MAX_PARTS * PART_BYTES
_NAMED_FILES = 5

_SECRET_NAME = re.compile(
    r"\.env(rc|[._-].*)?|.*\.(env|pem|key|p8|p12|pfx|jks|keystore|ppk|kdbx|kubeconfig|tfstate|tfvars)"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|[._]netrc|\.(git-credentials|pypirc|npmrc|pgpass|s3cfg|boto)"
    r"|\.(ssh|aws|azure|gnupg|kube|docker|kaggle|huggingface)|kubeconfig|(kaggle|credentials)\.json",
    re.IGNORECASE,
)
# A private key under any name, as in a cloud service account's JSON or a kubeconfig.
_SECRET_CONTENT = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----(?:\\[nr]|\s)+(?:[A-Za-z0-9+/]{20}|Proc-Type)"
    rb"|client-key-data\"?: *\"?\w{20}"
)
_CLUTTER = {".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints", ".DS_Store"}

_Rules = Sequence[tuple[Path, GitIgnoreSpec]]  # each with the folder that it starts from, the outermost first


@dataclass(frozen=True)
class Code:
    folder: Path
    archive: bytes = field(repr=False)
    files: Sequence[str]
    keys: Sequence[str]  # left out, since they may hold credentials
    links: Sequence[str]  # left out, since they lead to nothing that is shipped
    ignored: Sequence[str]  # left out by .gitignore or `exclude`

    def describe(self, verb: str) -> Iterator[str]:
        size = (
            f"{len(self.archive) / 2**20:.1f} MiB"
            if len(self.archive) >> 20
            else f"{len(self.archive) / 1024:.1f} KiB"
        )
        top = dict.fromkeys("".join(name.partition("/")[:2]) for name in self.files)
        count = f"{len(self.files)} file{'s' * (len(self.files) > 1)}"
        yield f"{verb} {count} from {self.folder}, {size} compressed: {_some(list(top))}."
        if self.ignored:
            yield f"Left out as ignored: {_some(self.ignored)}."
        if self.keys:
            yield f"Left out as possible credentials: {_some(self.keys)}. Name one in --include to send it."
        if self.links:
            yield f"Left out as links to what is not sent: {_some(self.links)}."


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_FILES
    return ", ".join(names[:_NAMED_FILES]) + (f" and {more} more" if more > 0 else "")


def pack(folder: Path, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> Code:
    """`include` names files or folders to ship in any case. `exclude` has more patterns as in .gitignore."""
    try:
        root = folder.expanduser().resolve()
        if not root.is_dir():
            raise InvalidJob(f"code: {folder} is not a folder")
        found = _Selection(root, _patterns(exclude, "exclude"))
        found.add_folder(root, _outer_rules(root))
        for name in include:
            found.add_named(name)
        return _archived(found)
    except OSError as error:
        raise InvalidJob(f"code: cannot read {error.filename}: {error.strerror}") from None


class _Selection:
    def __init__(self, root: Path, excluded: GitIgnoreSpec) -> None:
        self.root, self._excluded = root, excluded
        self.sizes: dict[Path, int] = {}
        self.named: set[Path] = set()
        self.keys: list[Path] = []
        self.links: list[Path] = []
        self.ignored: list[Path] = []

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def add_named(self, name: str) -> None:
        path = Path(os.path.normpath(self.root / name))
        if not (path.is_relative_to(self.root) and (path.is_file() or path.is_dir())):
            raise InvalidJob(f"include: there is no {name} in {self.root}")
        self.named.add(path)
        if path.is_dir():
            self.add_folder(path, None)
        else:
            self.sizes[path] = path.stat().st_size

    def add_folder(self, folder: Path, rules: _Rules | None) -> None:
        """Without rules, nothing in it counts as ignored."""
        rules = None if rules is None else [*rules, *_rules_in(folder / ".gitignore", folder)]
        for path in sorted(folder.iterdir()):
            status = path.lstat()
            is_folder = stat.S_ISDIR(status.st_mode)
            if path.name in _CLUTTER:
                continue
            is_environment = is_folder and any(
                map(os.path.exists, (path / "pyvenv.cfg", path / "conda-meta"))
            )
            if is_environment or self._is_ignored(path, is_folder, rules or ()):
                self.ignored.append(path)
            elif _SECRET_NAME.fullmatch(path.name):
                self.keys.append(path)
            elif is_folder:
                self.add_folder(path, rules)
            elif stat.S_ISLNK(status.st_mode):
                self.links.append(path)
            elif stat.S_ISREG(status.st_mode):
                self.sizes[path] = status.st_size
                if len(self.sizes) > MAX_FILES:
                    raise self.too_large(f"more than {MAX_FILES:,} files, as in {self.name(folder)}/")

    def _is_ignored(self, path: Path, is_folder: bool, rules: _Rules) -> bool:
        """The innermost .gitignore that speaks of it decides."""
        for base, patterns in reversed([*rules, (self.root, self._excluded)]):
            verdict = patterns.check_file(path.relative_to(base).as_posix() + "/" * is_folder).include
            if verdict is not None:
                return verdict
        return False

    def too_large(self, what: str) -> InvalidJob:
        largest = sorted(self.sizes, key=lambda path: -self.sizes[path])[:_NAMED_FILES]
        listed = ", ".join(f"{self.name(path)} ({self.sizes[path] / 2**20:.1f} MiB)" for path in largest)
        advice = "List what is not code in .gitignore or --exclude, and put data on a volume"
        return InvalidJob(f"{self.root} is too large to ship: {what}. The largest are {listed}. {advice}")


def _archived(found: _Selection) -> Code:
    """A link is shipped as a copy of what it leads to, if that is shipped itself."""
    sources, loose = {path: path for path in found.sizes}, []
    for link in found.links:
        target = Path(os.path.realpath(link))
        below = (
            [target] if target in found.sizes else found.sizes if target.is_relative_to(found.root) else []
        )
        copies = {link / path.relative_to(target): path for path in below if path.is_relative_to(target)}
        sources |= copies
        loose += [] if copies else [link]
        if len(sources) > MAX_FILES:
            raise found.too_large(f"more than {MAX_FILES:,} files, with those behind {found.name(link)}")
    if (total := sum(found.sizes[path] for path in sources.values())) > MAX_UNPACKED_BYTES:
        raise found.too_large(f"{total / 2**20:.0f} MiB, where {MAX_UNPACKED_BYTES >> 20} MiB is the limit")
    buffer, shipped, keys = io.BytesIO(), [], list(found.keys)
    over_limit = f"over the limit of {_MAX_PACKED_BYTES >> 20} MiB when compressed"
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, source in sorted(sources.items()):
            if _SECRET_CONTENT.search(content := source.read_bytes()) and source not in found.named:
                keys.append(path)
                continue
            archive.writestr(_entry(found.name(path), source), content, zipfile.ZIP_DEFLATED)
            shipped.append(path)
            if buffer.tell() > _MAX_PACKED_BYTES:
                raise found.too_large(over_limit)
    if buffer.tell() > _MAX_PACKED_BYTES:
        raise found.too_large(over_limit)
    if not shipped:
        raise InvalidJob(f"code: {found.root} has no file that would be shipped")

    def left_out(paths: Iterable[Path]) -> list[str]:
        return sorted({found.name(path) for path in paths if path not in found.named})

    files = list(map(found.name, shipped))
    return Code(
        found.root, buffer.getvalue(), files, left_out(keys), left_out(loose), left_out(found.ignored)
    )


def _entry(name: str, source: Path) -> zipfile.ZipInfo:
    """It has no time, so the same files make the same archive."""
    if any("\ud800" <= character <= "\udfff" for character in name):
        raise InvalidJob(f"code: the name of {name!a} is not UTF-8")
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFREG | (0o755 if source.stat().st_mode & stat.S_IXUSR else 0o644)) << 16
    return entry


def _outer_rules(root: Path) -> _Rules:
    """Those of the repository that the folder is in."""
    above = [root, *root.parents]
    top = next((at for at, each in enumerate(above) if (each / ".git").exists()), 0)
    outer = (rule for each in reversed(above[1 : top + 1]) for rule in _rules_in(each / ".gitignore", each))
    rules = [*_rules_in(above[top] / ".git/info/exclude", above[top]), *outer]
    # Whoever names an ignored folder means what is in it.
    return [
        (base, each)
        for base, each in rules
        if base == root or not each.match_file(f"{root.relative_to(base)}/")
    ]


def _rules_in(file: Path, base: Path) -> _Rules:
    if not file.is_file():
        return []
    return [(base, _patterns(file.read_text("utf-8-sig", "replace").splitlines(), str(file)))]


def _patterns(lines: Sequence[str], origin: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise InvalidJob(f"{origin}: {error}") from None
