"""The engine's own work, on a backbone that is only a VAE."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from anytween import ModelError, OptionError
from anytween.engines.base import run_engine
from anytween.engines.diffusion.backbone import BackboneConfig, get_ddpm_levels
from anytween.engines.diffusion.engine import DiffusionEngine
from anytween.engines.normalization import ValueScale
from anytween.frame import Frame
from anytween.jobs.extend import extend
from anytween.jobs.loop import loop
from anytween.jobs.repair import repair
from anytween.jobs.runner import EngineRunner
from anytween.options import EngineOptions
from anytween.progress import Reporter
from tests.jobs.fakes import made, ramp, stream_of

IMAGE = np.random.default_rng(0).uniform(0.2, 0.8, (8, 12, 3)).astype(np.float32)
STILL = Frame.from_array(IMAGE)


class Causal:
    """Four images to a latent, and a cast of colour. It expects the latest image it encoded."""

    device = torch.device("cpu")

    def __init__(self, channels=3):
        self.config = BackboneConfig(
            (12, 8), multiple=4, channels=channels, window=4, temporal_compression=4
        )
        self.config = replace(self.config, scale=ValueScale([0] * channels, [1000] * channels))
        self.encoded, self.expected = [], torch.zeros(1)

    def get_levels(self, positions):
        return get_ddpm_levels(positions)

    def denoise(self, noisy, levels):
        return self.expected.expand_as(noisy)

    def get_latent_shape(self, size):
        return self.config.channels, size[1], size[0]

    def get_batch_size(self, values):
        return 8

    def encode(self, images):
        assert len(images) % 4 == 1
        self.encoded.append(len(images))
        self.expected = images[-1]
        return images[::4]

    def decode(self, latents):
        for number, latent in enumerate(latents):
            yield from [0.9 * latent + 0.1] * (4 if number else 1)


def synthesize(times, at, frame=STILL, backbone=None, reporter=None, **options):
    engine = DiffusionEngine(backbone or Causal(), EngineOptions(**options), reporter or Reporter())
    return list(run_engine(engine, [frame] * len(times), times, at, 0))


@pytest.mark.parametrize(
    ("times", "at"),
    [
        ([0, 9], range(1, 9)),
        ([*range(7), *range(11, 21)], [9, 7]),
        ([0, 1], range(2, 14)),
        ([8, 9], range(8)),
        ([0, 5, 10], [-4, 1, 9, 14]),
    ],
)
def test_new_frames_match_the_known_in_colour(times, at):
    frames = synthesize(times, at)
    assert len(frames) == len(at)
    assert max(np.abs(frame.to_array() - IMAGE).max() for frame in frames) < 0.005


def test_context_ends_at_a_hole_and_is_cut_to_whole_latents():
    backbone = Causal()
    synthesize([0, 1, *range(3, 14), *range(18, 28)], range(14, 18), backbone=backbone)
    assert backbone.encoded[::2] == [9, 1 + 8]


def test_the_past_takes_reversed_fifo_by_name():
    assert len(synthesize([4], range(4), sampler="fifo-reversed")) == 4


def test_no_context_gives_the_size_asked_for():
    frames = synthesize([], range(24), size=(20, 16))
    assert [(frame.size, frame.format.dtype) for frame in frames] == [((20, 16), np.uint8)] * 24


def test_missing_values_do_not_spread():
    holed = Frame.from_array(np.where(IMAGE > 0.75, np.nan, IMAGE))
    assert np.isfinite(synthesize([0, 5], [2], holed)[0].to_array()).all()


@pytest.mark.parametrize(
    ("times", "at", "options", "message"),
    [
        ([0, 7], [3], {}, "blocks of 4, so not 6; ask for 4f or 8f"),
        ([0], [1], {}, "ask for 4f$"),
        ([0, 1], [0.5], {}, "only 1 steps apart"),
        ([0, 4.5], [2], {}, "whole steps apart"),
        ([0], [4], {"frame": Frame.from_array(IMAGE[:7, :9])}, "of 4; use `size=.8x8.`"),
        ([], [0], {"size": (13, 8)}, "use `size=.12x8.`"),
        ([0], [4], {"frame": Frame.from_array(IMAGE[..., :2])}, "not 2-channel"),
        ([0], [4], {"sampler": "cpag"}, "both sides"),
        ([0, 5], [4], {"sampler": "clean"}, "use `sampler=.fast.`"),
    ],
)
def test_refusals(times, at, options, message):
    with pytest.raises(ModelError, match=message):
        synthesize(times, at, **options)


def test_an_unknown_sampler_lists_the_known():
    with pytest.raises(OptionError, match=r"'ddim'.*cpag"):
        EngineOptions(sampler="ddim")


@pytest.mark.parametrize(("sampler", "said"), [("fifo", "ignores the far end"), ("trf", "flips")])
def test_baselines_say_what_they_cannot_do(sampler, said):
    reporter = Reporter()
    synthesize([0, 5], [1], sampler=sampler, reporter=reporter)
    (note,) = reporter.notes
    assert said in note


def test_jobs_keep_to_the_blocks_and_lift_their_limits():
    notes = []
    runner = EngineRunner(
        DiffusionEngine(Causal(1), EngineOptions(), Reporter()),
        "causal",
        0,
        notes.append,
        lambda *_: None,
    )
    clip, still = stream_of(ramp(range(40))), stream_of(ramp([0]))
    assert made(repair(clip, runner, [range(3, 6), range(10, 30)]).frames()) == [*range(10, 30)]
    assert notes[0] == "Did not rebuild frames 3-5: the model makes frames in blocks of 4."
    assert made(loop(still, runner, False, None).frames()) == [*range(1, 37)]
    assert made(extend(still, runner, 4, 8).frames()) == [*range(8), *range(9, 13)]
