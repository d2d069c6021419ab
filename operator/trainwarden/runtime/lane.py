"""One line of a work queue, in which namespaces take turns."""

from collections import Counter, OrderedDict
from collections.abc import Iterator

from trainwarden.api.meta import Key


class Lane:
    def __init__(self, workers: int, per_namespace: int | None = None, per_turn: int | None = None) -> None:
        """`per_namespace` keeps one tenant's slow objects from holding up another's.

        `per_turn` is how many may begin in one turn of the event loop. Everything else, from a probe to
        each step of another lane's pass, waits for what they compute.
        """
        self._workers, self._per_namespace = workers, per_namespace or workers
        self._per_turn = per_turn or workers
        self._lines: OrderedDict[str, OrderedDict[Key, None]] = OrderedDict()  # by namespace
        self._running: Counter[str] = Counter()

    def join(self, key: Key) -> None:
        self._lines.setdefault(key[0], OrderedDict())[key] = None

    def leave(self, key: Key) -> None:
        del self._lines[key[0]][key]
        if not self._lines[key[0]]:
            del self._lines[key[0]]

    def admit(self) -> Iterator[Key]:
        """Takes those that may begin now out of the line. Each has its worker until `finish`."""
        for _ in range(min(self._per_turn, self._workers - self._running.total())):
            with_room = (each for each in self._lines if self._running[each] < self._per_namespace)
            if (namespace := next(with_room, None)) is None:
                return
            self._lines.move_to_end(namespace)
            self.leave(key := next(iter(self._lines[namespace])))
            self._running[namespace] += 1
            yield key

    def finish(self, key: Key) -> None:
        self._running[key[0]] -= 1
        if not self._running[key[0]]:
            del self._running[key[0]]
