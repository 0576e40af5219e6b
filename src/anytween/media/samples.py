"""Blocks of audio samples, and what the two ways of changing their speed have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from anytween.timeline import Edit

Samples = NDArray[np.float32]  # (channels, samples)


@dataclass(frozen=True)
class SampleMap:
    """An edit's timing in samples, counted from its start in both the source and the output."""

    edit: Edit
    rate: int

    def to_source(self, sample: int) -> float:
        """Return the position in the source that plays at a sample of the output."""
        seconds = self.edit.to_source(Fraction(sample, self.rate))
        return float(seconds - self.edit.start) * self.rate

    def to_output(self, sample: int) -> int:
        """Return the sample of the output at which a sample of the source plays."""
        return round(self.edit.to_output(self.edit.start + Fraction(sample, self.rate)) * self.rate)


class SampleWindow:
    """Random access to the recent part of endless blocks, which silence comes before."""

    def __init__(self, blocks: Iterator[Samples]) -> None:
        self._blocks, self._samples = blocks, next(blocks)
        self._start = self._needed = 0  # the numbers of the first sample held, and still wanted

    def read(self, start: int, count: int) -> Samples:
        """Return `count` samples from sample number `start`, which must not be changed."""
        if start < 0:
            silence = min(-start, count)
            return np.pad(self.read(0, count - silence), ((0, 0), (silence, 0)))
        blocks, end = [self._samples], self._start + self._samples.shape[1]
        if end < start + count:
            while end < start + count:
                if end <= self._needed:
                    blocks, self._start = [], end
                blocks.append(next(self._blocks))
                end += blocks[-1].shape[1]
            unwanted = min(max(0, self._needed - self._start), blocks[0].shape[1])
            self._samples = np.concatenate(blocks, axis=1)[:, unwanted:]
            self._start += unwanted
        return self._samples[:, start - self._start :][:, :count]

    def forget(self, before: int) -> None:
        """Promise to read nothing more from before this sample number."""
        self._needed = before
