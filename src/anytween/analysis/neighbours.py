"""Looking at the frames around the current one, while reading no further ahead than is needed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")
Measure = TypeVar("Measure")


class Neighbours(Generic[Item, Measure]):
    """Iterates over a stream's items, and gives the measures of those around the current one.

    `measure` is called once for each item, with the measure of the item before. An item is kept
    only until it is yielded, and its measure for `behind` items longer.
    """

    def __init__(
        self, items: Iterable[Item], measure: Callable[[Item, Measure | None], Measure], behind: int
    ):
        self._source, self._measure = iter(items), measure
        self._past: deque[Measure] = deque(maxlen=behind)
        self._ahead: deque[tuple[Item, Measure]] = deque()  # the current item comes first

    def __iter__(self) -> Iterator[tuple[Item, Measure]]:
        while self.get(0) is not None:
            yield self._ahead[0]
            self._past.append(self._ahead.popleft()[1])

    def get(self, offset: int) -> Measure | None:
        """Return the measure `offset` items after the current one, or None beyond either end."""
        if offset < 0:
            return self._past[offset] if -offset <= len(self._past) else None
        while len(self._ahead) <= offset:
            item = next(self._source, None)
            if item is None:
                return None
            self._ahead.append((item, self._measure(item, self.get(len(self._ahead) - 1))))
        return self._ahead[offset][1]

    def collect(self, offsets: Iterable[int]) -> list[Measure]:
        """Return the measures at these offsets, leaving out those beyond either end."""
        return [measure for measure in map(self.get, offsets) if measure is not None]
