"""The cache of one kind: slim copies of its objects, kept current by its watch and by our own writes."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar

from trainwarden.api.base import Json
from trainwarden.api.meta import Key, Meta
from trainwarden.api.names import Kind

_REMEMBERED_DELETIONS = 2048


class CachedObject(Protocol):
    @property
    def meta(self) -> Meta: ...


R = TypeVar("R", bound=CachedObject)


class Store(Generic[R]):
    def __init__(
        self,
        kind: Kind,
        parse: Callable[[Json], R | None],
        *,
        revise: Callable[[Json, R], R] | None = None,
        labels: str = "",
        fields: str = "",
        namespaces: Sequence[str] = (),
    ) -> None:
        """`parse` returns None for an object of no interest; `revise` parses one that is already cached.

        The other arguments filter on the server.
        """
        self.kind, self.labels, self.fields, self.namespaces = kind, labels, fields, namespaces
        self._parse, self._revise = parse, revise
        self.complete: Callable[[R], R] = lambda parsed: parsed  # adds what other kinds say of an object
        self._objects: dict[Key, R] = {}
        self._listeners: list[Callable[[R | None, R | None], None]] = []
        self._deleted: OrderedDict[str, None] = OrderedDict()

    def __iter__(self) -> Iterator[R]:
        return iter(self._objects.values())

    def __len__(self) -> int:
        return len(self._objects)

    def get(self, key: Key) -> R | None:
        return self._objects.get(key)

    def would_watch(self, body: Json) -> bool:
        """Any other object must not be put: the watch would never report its deletion."""
        return not self.labels or self.labels in (body["metadata"].get("labels") or {})

    def subscribe(self, listener: Callable[[R | None, R | None], None]) -> None:
        """Calls `listener(old, new)` whenever a cached object really differs. It must do no I/O."""
        self._listeners.append(listener)

    def index(self, group_of: Callable[[R], Hashable | None]) -> Callable[[Hashable], list[R]]:
        """A look-up of the objects in a group. Call it before the watch starts."""
        return self.multi_index(lambda each: () if (group := group_of(each)) is None else (group,))

    def multi_index(self, groups_of: Callable[[R], Collection[Hashable]]) -> Callable[[Hashable], list[R]]:
        """The same, where an object can be in several groups. It names each only once."""
        groups: defaultdict[Hashable, set[Key]] = defaultdict(set)

        def regroup(old: R | None, new: R | None) -> None:
            if old:
                for group in groups_of(old):
                    groups[group].discard(old.meta.key)
                    if not groups[group]:
                        del groups[group]
            if new:
                for group in groups_of(new):
                    groups[group].add(new.meta.key)

        self._listeners.insert(0, regroup)
        return lambda group: [self._objects[key] for key in sorted(groups.get(group, ()))]

    def put(self, body: Json) -> None:
        """Takes an object from the watch or from the reply to a write, unless we know a later state."""
        meta = body["metadata"]
        key = meta.get("namespace", ""), meta["name"]
        old = self._objects.get(key)
        if meta["uid"] in self._deleted or (old and is_no_older(old.meta.version, meta["resourceVersion"])):
            return
        new = self._revise(body, old) if old and self._revise else self._parse(body)
        self._replace(key, self.complete(new) if new else None)

    def refresh(self, key: Key) -> None:
        """Completes an object again, after a change of the other kinds."""
        if (old := self._objects.get(key)) and (new := self.complete(old)) != old:
            self._replace(key, new)

    def remove(self, key: Key, uid: str) -> None:
        self._deleted[uid] = None
        if len(self._deleted) > _REMEMBERED_DELETIONS:
            self._deleted.popitem(last=False)
        if (old := self._objects.get(key)) and old.meta.uid == uid:
            self._replace(key, None)

    def keep_only(self, uids: Collection[str], namespace: str, version: str) -> None:
        """Drops what a list of that version lacks, unless we have written it since. "" is every namespace."""
        for meta in [each.meta for each in self if each.meta.uid not in uids]:
            written_since = meta.version != version and is_no_older(meta.version, version)
            if namespace in ("", meta.namespace) and not written_since:
                self.remove(meta.key, meta.uid)

    def _replace(self, key: Key, new: R | None) -> None:
        old = self._objects.pop(key, None)
        if new:
            self._objects[key] = new
        if old != new:
            for listener in self._listeners:
                listener(old, new)


class OptionalStore(Store[R]):
    """For a kind that the cluster may not serve, or that we may not be allowed to read."""

    def __init__(
        self,
        kind: Kind,
        parse: Callable[[Json], R | None],
        on_access: Callable[[], None] = lambda: None,
        *,
        labels: str = "",
        namespaces: Sequence[str] = (),
    ) -> None:
        super().__init__(kind, parse, labels=labels, namespaces=namespaces)
        self.is_readable, self._on_access = False, on_access

    def set_readable(self, is_readable: bool) -> None:
        self.is_readable = is_readable
        self._on_access()


def is_no_older(version: str, other: str) -> bool:
    return version.isdecimal() and other.isdecimal() and int(version) >= int(other)
