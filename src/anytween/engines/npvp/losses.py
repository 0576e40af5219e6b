"""How far made frames are from the truth. Both are (B, T, H, W, C)."""

import torch
from torch import Tensor


def forgiven(made: Tensor, truth: Tensor, clipped: bool) -> tuple[Tensor, Tensor]:
    """The two, made equal where a value is missing, or overshoots a limit and will be clipped."""
    free = ~truth.isfinite()
    if clipped:
        free |= ((truth == 0) & (made < 0)) | ((truth == 1) & (made > 1))
    truth = truth.nan_to_num(0, 0, 0)
    return torch.where(free, truth, made), truth


def fading(made: Tensor, truth: Tensor) -> Tensor:
    """The squared error, and that of each frame's mean. Under L1 alone, what is uncertain fades."""
    error = made - truth
    return error.square().mean() + 0.8 * error.mean((2, 3)).abs().mean()


def haze(made: Tensor, truth: Tensor) -> Tensor:
    """One less SSIM. Without it, what is uncertain spreads thinly over the background."""
    pixels = torch.arange(made.shape[2], device=made.device)
    blur = (-((pixels[:, None] - pixels) ** 2) / 4.5).softmax(1)
    x, y = made.movedim(4, 2), truth.movedim(4, 2)
    mean_x, mean_y, squares, product = (blur @ m @ blur.T for m in (x, y, x * x + y * y, x * y))
    joint, apart = 2 * mean_x * mean_y, mean_x.square() + mean_y.square()
    structure = (2 * product - joint + 9e-4) / (squares - apart + 9e-4)
    return 1 - ((joint + 1e-4) / (apart + 1e-4) * structure).mean()
