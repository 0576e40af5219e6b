"""Frames or latents that finish out of order, put back in order without filling memory."""

from collections.abc import Iterable, Iterator
from os import SEEK_END
from tempfile import TemporaryFile, gettempdir

import torch
from torch import Tensor

from anytween.files import writing


def resequence(finished: Iterable[tuple[int, Tensor]]) -> Iterator[Tensor]:
    """Frames 0, 1, 2 and so on. Those that come early wait on disk, in a file with no name."""
    waiting: dict[int, int] = {}  # where in the file
    due = 0
    with writing(f"to the temporary folder {gettempdir()}"), TemporaryFile() as shelf:
        for place, tensor in finished:
            if place == due:
                yield tensor
                due += 1
            else:
                waiting[place] = shelf.seek(0, SEEK_END)
                shelf.write(tensor.cpu().numpy().tobytes())
            while due in waiting:
                shelf.seek(waiting.pop(due))
                stored = torch.frombuffer(bytearray(shelf.read(tensor.nbytes)), dtype=tensor.dtype)
                yield stored.view(tensor.shape).to(tensor.device)
                due += 1
