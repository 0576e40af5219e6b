"""The denoiser of a clip's own patches: a hidden Markov model for each cell of the picture.

A cell's hidden state is the bank's frame that it shows. From there it goes on to the next frame,
or with a small chance jumps far away, the more readily the more alike the two moments are. It
never waits or runs backwards. Given noisy latents, the forward-backward algorithm gives each
state's probability, and the clean estimate is the mean of the bank's latents under those. Cells
pool their evidence with their neighbours', so that they mostly jump together.

Arrays are indexed by cell first. P counts cells, T the bank's frames, and F a window's.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from anytween.engines.diffusion.backbone import BackboneConfig, NoiseLevels
from anytween.engines.diffusion.footage.bank import Bank, Field, shrink

CONFIG = BackboneConfig((0, 0), multiple=1, per_frame=True, queue_levels=8)
LATENT_PIXELS = 4  # along each side of a cell
TOLERANCE = 0.5  # the mismatch with a source frame that counts as noise, in deviations
EVIDENCE = 24.0  # the independent values that a cell and its neighbours are taken to hold
JUMP_CHANCE = 1e-3  # at each frame, for a cell whose moments are as alike as usual
JUMP_SHARPNESS = 6.0  # how strongly a jump prefers moments that are alike
MIN_JUMP_SHARE = 0.4  # of a run: a shorter jump would show as a stutter
MARGIN_FRAMES = 6  # a jump nearer than this to a run's end has too few frames to fade over
MIN_POOLING_CELLS, MAX_POOLING_CELLS = 1.0, 3.0  # for quick and for slow motion
AGREEMENT = 3.0  # the log odds, at each frame, of a path that all the neighbours take
DECODED_FRAMES, LOOKAHEAD_FRAMES = 64, 24
_FLOOR = np.float32(1e-10)  # of a relative probability; it keeps products clear of underflow


class FootageBackbone:
    """The `LatentModel` of one bank. A latent is (P, values, 1).

    Attributes:
        latents: Those of the bank's frames.
        distances: How unlike each two frames are around each cell, (P, T, T), in its usual steps.
    """

    config = CONFIG

    def __init__(self, bank: Bank):
        self.bank = bank
        pictures = bank.pictures - bank.pictures.mean(0)
        follows = np.array([i for run in bank.runs for i in run[:-1]], int)
        squares = _measure_square_distances(_split_into_cells(pictures, bank.grid))
        steps = squares[:, follows, follows + 1].mean(1)
        slowness = float(np.sqrt(squares.mean() / (steps.mean() + 1e-12)))
        self._pooling = _build_pooling(
            bank.grid, np.clip(slowness / 2, MIN_POOLING_CELLS, MAX_POOLING_CELLS)
        )
        floor = 0.02 * steps.mean() + 1e-12  # so that noise in a still cell counts for little
        self.distances = np.sqrt(self._pool(squares) / (self._pool(steps) + floor)[:, None, None])
        self._transitions = _build_transitions(bank, self.distances, follows)
        self._opening, self._closing = self._find_limits()

        size = LATENT_PIXELS * bank.grid[0], LATENT_PIXELS * bank.grid[1]
        cells = _split_into_cells(
            np.array([shrink(picture, size) for picture in pictures]), bank.grid
        )
        variance = np.square(cells).mean((1, 2))
        self._cells = cells / np.sqrt(variance + 0.1 * variance.mean() + 1e-12)[:, None, None]
        self._energy = np.square(self._cells).mean(2)
        self._gain = EVIDENCE / (self._pool(self._energy.mean(1)) + 0.02)
        self.latents = self._cells.transpose(1, 0, 2)[..., None]

    def get_levels(self, positions: NDArray[np.float64]) -> NoiseLevels:
        """Return levels whose ratio of noise to signal rises from 0.3 to 30, evenly in its log."""
        ratio = (0.3 * 100**positions).astype(np.float32)
        alpha = 1 / np.sqrt(1 + ratio**2)
        return NoiseLevels(1000 * positions, alpha, alpha * ratio, np.ones_like(alpha))

    def get_batch_size(self, values: int) -> int:
        return 4

    def denoise(self, latents: Field, levels: NoiseLevels) -> Field:
        """Return the posterior mean of windows (B, F, P, values, 1)."""
        windows = zip(latents, levels.alpha, levels.sigma, strict=True)
        evidence = np.stack([self._weigh(*window) for window in windows], axis=2)  # (F, P, B, T)
        posterior = np.empty_like(evidence)
        message = self._opening
        for f, seen in enumerate(evidence):
            posterior[f] = _normalize(message * seen)
            message = posterior[f] @ self._transitions
        message = self._closing
        for f in reversed(range(len(evidence))):
            posterior[f] *= message
            message = _normalize(_normalize(message * evidence[f]) @ self._transitions.mT)
        posterior /= posterior.sum(3, keepdims=True)
        frames, cells, batch, states = posterior.shape
        means = posterior.transpose(1, 2, 0, 3).reshape(cells, -1, states) @ self._cells
        return np.asarray(means.reshape(cells, batch, frames, -1, 1).transpose(1, 2, 0, 3, 4))

    def find_paths(self, latents: Iterable[Field]) -> Iterator[NDArray[np.intp]]:
        """Yield the frame that each cell shows, (P,), for each of a gap's finished latents.

        It is Viterbi's most likely path from one end of the gap to the other, found a block at a
        time. Further passes favour the paths that a cell's neighbours took.
        """
        source, cells = iter(latents), np.arange(len(self._cells))
        state = None if self.bank.last is None else np.full(len(cells), self.bank.last)
        block = list(islice(source, DECODED_FRAMES + LOOKAHEAD_FRAMES))
        while block:
            following = list(islice(source, DECODED_FRAMES))
            closing = self._closing[:, 0]
            if not following and self.bank.first is not None:
                closing = _normalize(self._transitions[..., self.bank.first])
            ones = np.ones(len(block), np.float32)
            evidence = self._weigh(np.array(block), ones, 0 * ones)
            paths = self._run_viterbi(state, evidence, closing)
            for _ in range(2):
                taken = np.eye(evidence.shape[2], dtype=np.float32)[paths]
                paths = self._run_viterbi(
                    state, evidence * np.exp(AGREEMENT * (self._pooling @ taken)), closing
                )
            done = DECODED_FRAMES if following else len(block)
            yield from paths[:done]
            state, block = paths[done - 1], block[done:] + following

    def _run_viterbi(
        self, state: NDArray[np.intp] | None, evidence: Field, closing: Field
    ) -> NDArray[np.intp]:
        """Return the best paths (F, P) from `state`, or from anywhere if that is None."""
        scores, message = np.empty_like(evidence), closing
        for f in reversed(range(len(evidence))):
            scores[f] = _normalize(message * evidence[f])
            message = (self._transitions * scores[f][:, None]).max(2)
        paths, cells = [], np.arange(evidence.shape[1])
        for score in scores:
            prior = self._opening[:, 0] if state is None else self._transitions[cells, state]
            state = (prior * score).argmax(1)
            paths.append(state)
        return np.array(paths)

    def _weigh(self, latents: Field, alpha: Field, sigma: Field) -> Field:
        """Return the likelihood of each state, (F, P, T), for one window at these levels (F,)."""
        products = latents[..., 0].transpose(1, 0, 2) @ self._cells.mT / self._cells.shape[2]
        alpha, sigma = alpha[:, None], sigma[:, None]
        costs = alpha * (alpha * self._energy[:, None] - 2 * products)
        costs /= 2 * (sigma**2 + (alpha * TOLERANCE) ** 2)
        costs = self._pool(costs) * self._gain[:, None, None]
        logs = np.maximum(costs.min(2, keepdims=True) - costs, np.log(_FLOOR))
        return np.asarray(np.exp(logs).transpose(1, 0, 2))

    def _pool(self, values: Field) -> Field:
        """Average each cell's values with its neighbours'."""
        return np.tensordot(self._pooling, values, 1)

    def _find_limits(self) -> tuple[Field, Field]:
        """Return the forward and backward messages, (P, 1, T), from an endless past and future.

        With them a short window already avoids the states that lead only to bad jumps.
        """
        limits = []
        for matrix in self._transitions, self._transitions.mT:
            message = np.ones_like(matrix[:, :1])
            total = np.zeros_like(message)
            for step in range(2 * matrix.shape[1]):
                message = _normalize(message @ matrix)
                total += message if step >= matrix.shape[1] else 0  # a whole cycle of the clip
            limits.append(_normalize(total))
        return limits[0], limits[1]


def _build_transitions(bank: Bank, distances: Field, follows: NDArray[np.int_]) -> Field:
    """Return the weight of each step from one frame to another, (P, T, T).

    A jump's mismatch is judged against the usual one across that many frames. Otherwise a slow
    scene would take only the shortest jumps, and stay for ever in a fade.
    """
    count = distances.shape[1]
    index, run_of = np.arange(count), [bank.find_run(i) for i in range(count)]
    starts, stops = np.array([(run.start, run.stop) for run in run_of]).T
    same_run, lags = starts[:, None] == starts, abs(index[:, None] - index)
    lags = np.where(same_run, lags, count)
    mean = distances.mean(0)
    by_lag = np.bincount(lags.ravel(), mean.ravel()) / np.maximum(1, np.bincount(lags.ravel()))
    mismatch = distances / (np.maximum.accumulate(by_lag)[lags] + 1e-6).astype(np.float32)
    mismatch /= mismatch.mean((1, 2), keepdims=True) + 1e-6
    # A jump from i to j shows j in place of i + 1, and i in place of j - 1.
    later, earlier = np.minimum(index + 1, stops - 1), np.maximum(index - 1, starts)
    mismatch = (mismatch[:, later] + mismatch[:, :, earlier]) / 2
    room = np.minimum((stops - index)[:, None] / MARGIN_FRAMES, 1) * np.minimum(
        (index - starts + 1) / MARGIN_FRAMES, 1
    )
    is_far = ~same_run | (abs(index[:, None] + 1 - index) >= MIN_JUMP_SHARE * (stops - starts))
    scale = (JUMP_CHANCE * room * is_far / count).astype(np.float32)
    transitions = scale * np.exp(JUMP_SHARPNESS * (1 - mismatch.clip(max=2.5)))
    transitions[:, follows, follows + 1] = 1
    return np.asarray(transitions)


def _build_pooling(grid: tuple[int, int], sigma: float) -> Field:
    """Return the matrix, (P, P), of a Gaussian average over the cells."""
    places = np.indices(grid[::-1]).reshape(2, -1)
    logs = -np.square(places[:, :, None] - places[:, None]).sum(0) / (2 * sigma**2)
    weights = np.exp(logs) * (logs > -8)
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def _split_into_cells(pictures: Field, grid: tuple[int, int]) -> Field:
    """Turn (T, h, w, 3) into (P, T, values)."""
    (across, down), side = grid, pictures.shape[2] // grid[0]
    cells = pictures.reshape(len(pictures), down, side, across, side * 3).transpose(1, 3, 0, 2, 4)
    return cells.reshape(down * across, len(pictures), -1)


def _measure_square_distances(cells: Field) -> Field:
    """Return the mean square difference between each two frames, (P, T, T)."""
    products = cells @ cells.mT / cells.shape[2]
    norms = products.diagonal(axis1=1, axis2=2)
    return np.asarray(np.maximum(norms[:, :, None] + norms[:, None] - 2 * products, 0))


def _normalize(weights: Field) -> Field:
    """Scale weights so that the largest along the last axis is 1, and none is 0."""
    return np.asarray(np.maximum(weights / (weights.max(-1, keepdims=True) + 1e-36), _FLOOR))
