"""The network: three coarse-to-fine U-Nets that refine the flow and predict an occlusion mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytween.engines.devices import choose_compute_dtype
from anytween.engines.model_files import check_counts
from anytween.engines.motion import features
from anytween.engines.motion.trajectory import Gap, guess
from anytween.engines.motion.warping import interleaved, length, planar, resize

Offsets = tuple[tuple[int, int], ...]
GUESSES = 6
FINE = 2  # working pixels across a cell of the last stage's plan


@dataclass(frozen=True)
class MotionConfig:
    """The widths of each stage's U-Net, finest level first."""

    choose: Sequence[int] = (48, 64, 96, 96)
    correct: Sequence[int] = (48, 64, 64)
    polish: Sequence[int] = (32, 48)

    def __post_init__(self) -> None:
        for widths in (self.choose, self.correct, self.polish):
            check_counts(1, 8, len(widths))
            check_counts(1, 512, *widths)


@dataclass(frozen=True)
class Plan:
    """How to make a target from the anchors."""

    path: Tensor  # (B, 4, H, W)
    finish: Tensor  # (B, 3, H, W), logits: the second anchor's share, sharpening, stillness

    def flipped(self) -> "Plan":
        """For the picture turned upside down."""
        return Plan(-self.path.flip(2, 3), self.finish.flip(2, 3))


class Conv(nn.Module):
    """A convolution whose weight is a matrix, as the Muon optimiser wants it."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1):
        super().__init__()
        self.size, self.stride = size, stride
        fan = size * size * inputs
        self.weight = nn.Parameter(torch.randn(outputs, fan) * gain / fan**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.to(x.dtype).view(len(self.weight), self.size, self.size, -1)
        return F.conv2d(
            x, kernel.permute(0, 3, 1, 2), self.bias.to(x.dtype), self.stride, self.size // 2
        )


class UNet(nn.Module):
    def __init__(self, inputs: int, widths: Sequence[int]):
        super().__init__()
        self.enter = Conv(inputs, widths[0], gain=1.4)
        pairs = list(pairwise(widths))
        self.down = nn.ModuleList(Conv(fine, coarse, stride=2, gain=1.4) for fine, coarse in pairs)
        self.think = nn.ModuleList(Conv(coarse, coarse, gain=0.7) for _, coarse in pairs)
        self.up = nn.ModuleList(Conv(coarse, 4 * fine, size=1, gain=0.7) for fine, coarse in pairs)
        self.merge = nn.ModuleList(Conv(fine, fine, gain=0.7) for fine, _ in pairs)

    def forward(self, x: Tensor, hint: Tensor | None) -> Tensor:
        x = self.enter(x)
        x = torch.relu_(x if hint is None else x.add_(hint))
        skips: list[Tensor] = []
        for down, think in zip(self.down, self.think, strict=True):
            skips.append(x)
            x = down(x).relu_()
            x = x + think(x).relu_()
        for up, merge in zip(self.up[::-1], self.merge[::-1], strict=True):
            skip = skips.pop()
            x = skip + _unfold(up(x))[..., : skip.shape[2], : skip.shape[3]]
            x = x + merge(x).relu_()
        return x


class Stage(nn.Module):
    """One look at the anchors, on cells `cell` pixels wide."""

    def __init__(self, widths: Sequence[int], cell: int, offsets: Offsets, before: int | None):
        """`before` is the width of the previous stage; the first one weighs the guesses instead."""
        super().__init__()
        self.cell, self.offsets = cell, offsets
        self.coarse = cell > FINE
        paths = 2 + len(offsets) + (0 if before else GUESSES)
        inputs = features.PICTURE_CLUES + 2 * paths - 1 + (1 if before else GUESSES)
        inputs += features.MOTION_CLUES if self.coarse else 0
        self.outputs = (paths, 4, 3, 1, 4 if self.coarse else 0)
        self.unet = UNet(inputs, widths)
        spread = 1 if self.coarse else 4
        self.recall = Conv(before, spread * widths[0], size=1, gain=0.3) if before else None
        self.head = Conv(widths[0], sum(self.outputs), size=1 if self.coarse else 3, gain=0.01)

    def forward(
        self, gap: Gap, t: Tensor, plan: Plan, rivals: Tensor, extra: Tensor, memory: Tensor | None
    ) -> tuple[Plan, Tensor]:
        with torch.no_grad():
            paths = torch.cat([plan.path[:, None], rivals], 1)  # (B, K, 4, H, W)
            moves = paths - plan.path[:, None]
            errors = features.mismatches(gap, paths, t, self.cell)
            excess = errors - errors[:, :1]
            seen, step = features.picture_clues(gap, plan.path, t, self.cell)
            shown = [seen, errors[:, :1] + 4, excess[:, 1:], extra]
            shown.append((length(moves[:, 1:, :2])[:, :, 0] + 1).log())
            if self.coarse:
                seen, bends = features.motion_clues(gap, plan.path, t)
                shown.append(seen)
            dtype = choose_compute_dtype(t.device) if self.training else self.head.bias.dtype
            x = interleaved(torch.cat([part.to(dtype) for part in shown], 1))
            del paths, errors, seen, shown  # before the U-Net takes its share of memory
        hint = None
        if self.recall is not None:
            hint = self.recall(memory) if self.coarse else _unfold(self.recall(memory))
        memory = self.unet(x, hint)
        answer = planar(self.head(memory)).float()
        votes, nudge, finish, trust, gates = answer.split(self.outputs, 1)

        votes = 2 * (votes - excess)
        votes[:, 0] += 3
        path = plan.path + (votes.softmax(1)[:, :, None] * moves).sum(1)
        travel = nudge[:, :2] * (self.cell / 4) + step * (trust * 0.5 + 0.2)
        bend = nudge[:, 2:] * (t * (1 - t) * self.cell / 2)
        if self.coarse:
            bend = bend + (gates[:, :, None] * bends).sum(1) * 0.5
        return Plan(path + torch.cat([travel, bend], 1), plan.finish + finish), memory


class MotionNet(nn.Module):
    def __init__(self, dimensions: MotionConfig):
        super().__init__()
        self.dimensions = dimensions
        self.stages = nn.ModuleList(
            [
                Stage(dimensions.choose, 4, _cross(8) + _saltire(3), None),
                Stage(dimensions.correct, 4, _cross(2) + _saltire(4), dimensions.choose[0]),
                Stage(dimensions.polish, FINE, _cross(2), dimensions.correct[0]),
            ]
        )

    def forward(self, gap: Gap, t: Tensor) -> list[Plan]:
        """Each stage's plan for the targets at `t`, (B, 1, 1, 1). The last is the best."""
        with torch.no_grad():
            path, guesses, support = guess(gap, t)
        plan, memory, plans = Plan(path, torch.zeros_like(path[:, :3])), None, []
        for stage in self.stages:
            assert isinstance(stage, Stage)
            size = gap[0].images[2].shape[-2:] if not stage.coarse else path.shape[-2:]
            plan = Plan(resize(plan.path, size), resize(plan.finish, size))
            rivals = features.rivals(plan.path.detach(), stage.offsets)
            if memory is None:
                rivals, extra = torch.cat([rivals, guesses], 1), support.sqrt() * 2 - 1
            else:
                extra = plan.finish[:, :1].detach() * 0.5
            plan, memory = stage(gap, t, plan, rivals, extra, memory)
            plans.append(plan)
        return plans


def _unfold(x: Tensor) -> Tensor:
    """(B, 4C, H, W) to (B, C, 2H, 2W), moving whole runs of channels in channels-last memory."""
    batch, _, height, width = x.shape
    cells = x.permute(0, 2, 3, 1).reshape(batch, height, width, 2, -1).transpose(2, 3)
    return cells.reshape(batch, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)


def _cross(reach: int) -> Offsets:
    return (reach, 0), (-reach, 0), (0, reach), (0, -reach)


def _saltire(reach: int) -> Offsets:
    return (reach, reach), (-reach, reach), (reach, -reach), (-reach, -reach)
