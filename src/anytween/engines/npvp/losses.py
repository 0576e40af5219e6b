"""The pixel losses of NPVP with an autoencoder. Frames are (B, T, H, W, C).

The paper has only the L1 error. The rest is what the small preset adds.
"""

import torch
from torch import Tensor

from anytween.engines.npvp.guided.splatting import blur

SSIM_WEIGHT = 0.25
SAMPLES_SSIM_WEIGHT = 0.5  # higher, since the local means would accept a haze
MEAN_SIGMAS = 2, 6  # in pixels. Local means are scored too, so that a near miss has a gradient.
# Of the two samples' distance. Below 1, since so small a network makes a sample worse by more than
# the future's uncertainty when it varies it.
SPREAD_WEIGHT = 0.8


def measure_distance(output: Tensor, truth: Tensor, ssim_weight: float = SSIM_WEIGHT) -> Tensor:
    """Return the small preset's pixel loss: L1, `mse_with_mean_loss` and `ssim_loss`."""
    l1 = (output - truth).abs().mean()
    return l1 + mse_with_mean_loss(output, truth) + ssim_weight * ssim_loss(output, truth)


def score_two_samples(one: Tensor, other: Tensor, truth: Tensor) -> Tensor:
    """Return an energy score: the samples' distance from the truth, less half that between them.

    It rewards samples for differing where the future is uncertain, which the ELBO does not.
    """

    def measure(x: Tensor, y: Tensor) -> Tensor:
        error = (x - y).movedim(4, 2)
        means = sum(blur(error, sigma, stride=sigma).abs().mean() for sigma in MEAN_SIGMAS)
        return measure_distance(x, y, SAMPLES_SSIM_WEIGHT) + means

    apart = measure(one.clamp(0, 1), other.clamp(0, 1))  # as they are clipped in use
    return (measure(one, truth) + measure(other, truth) - SPREAD_WEIGHT * apart) / 2


def mask_invalid(output: Tensor, truth: Tensor, clipped: bool) -> tuple[Tensor, Tensor]:
    """Return both tensors, made equal wherever an error should cost nothing.

    That is where the truth is missing and, if the output will be `clipped`, where it overshoots a
    true 0 or 1.
    """
    ignored = ~truth.isfinite()
    if clipped:
        ignored |= ((truth == 0) & (output < 0)) | ((truth == 1) & (output > 1))
    truth = truth.nan_to_num(0, 0, 0)
    return torch.where(ignored, truth, output), truth


def mse_with_mean_loss(output: Tensor, truth: Tensor) -> Tensor:
    """Return the MSE of (B, T, H, W, C) frames, plus the L1 error of each frame's mean.

    Under an L1 loss alone, objects whose position is uncertain fade out.
    """
    error = output - truth
    return error.square().mean() + 0.8 * error.mean((2, 3)).abs().mean()


def ssim_loss(output: Tensor, truth: Tensor) -> Tensor:
    """Return 1 - SSIM of square (B, T, H, W, C) frames, with a Gaussian window of 1.5 pixels.

    Without it, objects whose position is uncertain spread into a haze over the background.
    """
    pixels = torch.arange(output.shape[2], device=output.device)
    blur = (-((pixels[:, None] - pixels) ** 2) / 4.5).softmax(1)
    x, y = output.movedim(4, 2), truth.movedim(4, 2)
    mean_x, mean_y, squares, product = (blur @ m @ blur.T for m in (x, y, x * x + y * y, x * y))
    mean_product, mean_squares = 2 * mean_x * mean_y, mean_x.square() + mean_y.square()
    structure = (2 * product - mean_product + 9e-4) / (squares - mean_squares + 9e-4)
    return 1 - ((mean_product + 1e-4) / (mean_squares + 1e-4) * structure).mean()
