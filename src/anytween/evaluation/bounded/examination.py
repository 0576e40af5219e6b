"""Running every sampler on every task, from bounds that the model generates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from anytween.cluster import Team
from anytween.engines.diffusion.backbone import Backbone
from anytween.engines.diffusion.pretrained.guided import Guided
from anytween.engines.diffusion.samplers import IGNORED
from anytween.evaluation.bounded.dynamics import Bounds
from anytween.evaluation.bounded.features import Features
from anytween.evaluation.bounded.scoring import TaskScorer
from anytween.evaluation.bounded.tasks import LOOP, TWO_BOUND
from anytween.evaluation.bounded.videos import Batch, Video
from anytween.evaluation.pictures import extent_of
from anytween.evaluation.report.animation import Comparison, side_by_side
from anytween.evaluation.results import TaskResult, agreed
from anytween.timeline import Progress

SOURCE = "source"  # among the methods: the frames that the model first made between two bounds
WINDOWS = 8  # of one video, that a sampler may have denoised at once
SHOWN = 2  # videos of each task on the page
Made = dict[str, tuple[list[Video], float]]  # by method: a batch's frames, and one's evaluations


@dataclass(frozen=True)
class Examination:
    backbone: Backbone
    prompts: Sequence[str]
    samplers: Sequence[str]
    size: tuple[int, int]
    seed: int
    team: Team
    progress: Progress

    @property
    def bound(self) -> int:
        """Frames in a clip that fills the backbone's window."""
        return 1 + (self.backbone.traits.window - 1) * self.backbone.traits.stride

    def run(
        self, tasks: Sequence[tuple[str, int]], count: int, features: Features, illustrated: bool
    ) -> tuple[dict[str, TaskResult], list[Comparison]]:
        """Each task's result over `count` videos and, if `illustrated`, its first as animations."""
        bound, comparisons = self.bound, []
        scorers = {f"{kind}:{gap}": TaskScorer(kind, bound, gap, features) for kind, gap in tasks}
        length = max(bound + (gap + bound) * (kind == TWO_BOUND) for kind, gap in tasks)
        features.sources = agreed(self.team.pooled([features.sources]))
        for names, batch in self._batches(count):
            sources, kept = batch.generate(length), dict[int, Made]()
            starts = [source[:bound] for source in sources]
            for task, scorer in scorers.items():
                gap, looped, made = scorer.gap, scorer.kind == LOOP, kept.get(scorer.gap, {})
                ends = starts if looped else [source[bound + gap :][:bound] for source in sources]
                made = {s: made.get(s) or batch.fill(s, starts, gap, ends) for s in self.samplers}
                kept[gap] = {s: made[s] for s in made if IGNORED.get(s) == "far"}  # for any end
                if not looped:
                    made[SOURCE] = [source[bound:][:gap] for source in sources], np.nan
                for n, (number, name) in enumerate(names.items()):
                    self.progress(f"Scoring {task}", number, count)
                    bounds = Bounds(starts[n], ends[n], extent_of(starts[n]))
                    own = {method: (videos[n], cost) for method, (videos, cost) in made.items()}
                    scorer.add(number, name, bounds, own)
                    if illustrated and number < SHOWN:
                        webp = self._animation(bounds, [video for video, _ in own.values()])
                        comparisons.append(Comparison(task, name, 0, list(own), webp))
        for scorer in scorers.values():
            scorer.entries = self.team.pooled(scorer.entries)
        results = {task: scorer.result() for task, scorer in scorers.items()}
        return results, self.team.pooled(comparisons)

    def _batches(self, count: int) -> Iterator[tuple[dict[int, str], Batch]]:
        """This process's, each with its videos' names by number. A prompt takes a batch alone."""
        backbone, traits = self.backbone, self.backbone.traits
        values = traits.window * math.prod(backbone.shape(self.size))
        most = 1 if traits.reads else max(1, backbone.batch(values) // WINDOWS)
        for first in self.team.share(range(0, count, most)):
            names = {n: f"video {n}" for n in range(first, min(count, first + most))}
            if isinstance(backbone, Guided):
                names = {first: self.prompts[first % len(self.prompts)]}
                backbone = backbone.prompted(names[first])
            progress = partial(self.progress, f"Sampling video {first + 1} of {count}")
            yield names, Batch(backbone, self.size, len(names), (self.seed, first), progress)

    def _animation(self, bounds: Bounds, videos: Sequence[Video]) -> bytes:
        """A loop is left to close on itself."""
        known = dict(enumerate(bounds.start))
        panels = [dict(enumerate(video, self.bound)) for video in videos]
        if bounds.end is not bounds.start:
            known |= enumerate(bounds.end, self.bound + len(videos[0]))
        return side_by_side(known, panels, bounds.extent, 1000 // self.backbone.traits.rate)
