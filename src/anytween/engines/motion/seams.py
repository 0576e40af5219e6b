"""The motion engine for seams: gaps whose two sides may not be one unbroken action.

There are four ways across such a gap:

- Interpolation follows the action, if each side's own motion leads to the other.
- A *morph* interpolates between the two anchors alone. It suits sides that match but do not lead to
  each other, as at a jump cut, where the frames beyond the anchors would only mislead the flow.
- A *wipe* suits sides that flow cannot match, or a steady motion that a morph would run backwards.
- A *dissolve* moves nothing. A job asks for it where the two ends have nothing in common.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from anytween.engines.executor import run_in_order
from anytween.engines.motion.bars import Crop
from anytween.engines.motion.engine import FrameMaker, MotionEngine
from anytween.engines.motion.flow_cache import Context
from anytween.engines.motion.ops import lerp
from anytween.engines.motion.planes import PlaneStacks
from anytween.engines.motion.wipe import SeamFit
from anytween.frame import Frame
from anytween.options import SeamMode

# These are limits on the fields of a `SeamFit`.
JUMP_APART = 0.9  # sides that their own motion leaves this far apart do not lead to each other
JUMP_LEAP = 10  # a smaller leap may be only an uneven action, such as a flame or a wave of the hand
# By whether a morph is preferred. At the strict limit it loses no limb or passer-by, and at the
# loose one it still keeps a face whole, which a wipe would split.
MORPH_UNMATCHED = {False: 0.35, True: 0.75}
STEADY_AGREEMENT = {False: 0.5, True: 0.8}  # sides that move so alike are in a pan or a current
HOPELESS_UNMATCHED = 0.9  # with more, any flow across the gap marbles the picture


class SeamEngine(MotionEngine):
    """A `MotionEngine` that crosses each gap as `Joiner.with_seam` says, inside any black bars."""

    def __init__(self, engine: MotionEngine, mode: SeamMode, prefers_morph: bool):
        super().__init__(engine.network, engine.preset)
        self.mode, self.prefers_morph = mode, prefers_morph

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`. No worker process is used, as none has the mode."""
        return run_in_order(self.list_frame_tasks(context, times, at))

    def _prepare_gap(self, context: Context, gap: int) -> FrameMaker:
        anchors = context.frames[gap - 1 : gap + 1]
        if self.mode == "dissolve":
            return _prepare_dissolve(anchors)
        if not (crop := Crop.detect(anchors)):
            return self._prepare_picture(context, gap)
        cropped = Context([*map(crop.apply, context.frames)], context.times)
        picture, bars = self._prepare_picture(cropped, gap), _prepare_dissolve(anchors)
        return lambda t: crop.paste(picture(t), bars(t))

    def _prepare_picture(self, context: Context, gap: int) -> FrameMaker:
        if self.mode == "morph":
            return self._prepare_morph(context, gap)
        if self.mode == "wipe":
            return self._prepare_wipe(context, gap)
        if context.is_long(gap):
            fit = self._measure_fit(context, gap)
            if self._suits_morph(fit):
                return self._prepare_morph(context, gap)
            if fit.unmatched > HOPELESS_UNMATCHED:
                return self._prepare_wipe(context, gap)
        return super()._prepare_gap(context, gap)

    def _prepare_morph(self, context: Context, gap: int) -> FrameMaker:
        return super()._prepare_gap(context[gap - 1 : gap + 1], 1)

    def _suits_morph(self, fit: SeamFit) -> bool:
        runs_backwards = fit.along < 0 and fit.agreement > STEADY_AGREEMENT[self.prefers_morph]
        if runs_backwards or fit.unmatched > MORPH_UNMATCHED[self.prefers_morph]:
            return False
        is_jump = fit.leap > JUMP_LEAP or (self.prefers_morph and not fit.joins_up)
        return is_jump and fit.still_apart > JUMP_APART


def _prepare_dissolve(anchors: Sequence[Frame]) -> FrameMaker:
    """Mix the anchors where they stand. That is no estimate, so it has no confidence."""
    planes = PlaneStacks(anchors)
    return lambda t: planes.mix(lambda stacks, _: lerp(stacks[0].astype(np.float32), stacks[1], t))
