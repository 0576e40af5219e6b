"""What one browser tab has uploaded and started."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from anytween.studio.order import Upload
from anytween.studio.task import State, Task, Work


@dataclass
class Visit:
    scratch: Path
    uploads: dict[str, Upload] = field(default_factory=dict)  # both by the place on the page
    tasks: dict[str, Task] = field(default_factory=dict)

    def start(self, place: str, work: Work) -> Iterator[State]:
        """Replace what is at `place`. The states end early if this work is replaced in its turn."""
        self.clear(place)
        self.tasks[place] = task = Task(work, self.scratch)
        return (state for state in task.watch() if self.tasks.get(place) is task)

    def clear(self, place: str) -> None:
        if task := self.tasks.pop(place, None):
            task.discard()

    def cancel(self, *places: str) -> None:
        for task in filter(None, map(self.tasks.get, places)):
            task.cancel()
