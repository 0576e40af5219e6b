"""The metrics by name, and what each means."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from anytween.errors import OptionError
from anytween.evaluation.words import words_in


@dataclass(frozen=True)
class Metric:
    label: str
    ideal: float  # what the true frames score
    decimals: int
    meaning: str


AGAINST_TRUTH = {
    "psnr": Metric("PSNR", 80, 2, "In dB, over all channels, at most 80. Higher is better."),
    "ssim": Metric("SSIM", 1, 4, "Gaussian window of 11, mean of channels. Higher is better."),
    "lpips": Metric("LPIPS", 0, 4, "Perceptual distance. Lower is better."),
    "detail": Metric("detail", 1, 2, "Edge strength over the truth's. Blur takes it below 1."),
    "brightness": Metric("brightness", 1, 2, "The share of the true brightness that is kept."),
    "ie": Metric("IE", 0, 2, "RMS length of the colour error, in 8-bit levels. Lower is better."),
    "mae": Metric("MAE", 0, 2, "Mean absolute error, in 8-bit levels. Lower is better."),
    "fvd": Metric("FVD", 0, 1, "Fréchet distance of made from given clips. Lower is better."),
}
BOUNDED = {  # of a model's own videos, which have no truth
    "flicker": Metric("flicker", 1, 4, "1 less the mean step. Higher is smoother, or more frozen."),
    "background": Metric("background (CLIP)", 1, 3, "Likeness of frames, by CLIP."),
    "background-dinov2": Metric("background (DINOv2)", 1, 3, "Likeness of frames, by DINOv2."),
    "fvd": AGAINST_TRUTH["fvd"],
    "fvd-inception": Metric("FVD (Inception)", 0, 1, "Of clips, by their frames' features."),
    "fid-tv": Metric("FID (tv_in1k)", 0, 1, "Fréchet distance of new frames from the bounds'."),
    "start": Metric("start", 0, 4, "The step into the gap: mean absolute change, with white at 1."),
    "end": Metric("end", 0, 4, "The step out of the gap, which closes a loop."),
    "seam": Metric("seam", 1, 2, "That last step, over an ordinary step of the bounds."),
    "middle": Metric("middle", 1, 2, "The mean curve's peak at the gap's middle, over its median."),
    "motion": Metric("motion", 1, 2, "Optical flow over the bounds'. Frozen video scores 0."),
    "direction": Metric("direction", 1, 2, "Of the last quarter's flow. Below 0 runs backwards."),
    "drift": Metric("drift", 0, 4, "Mean absolute difference from the video's first frame."),
    "evaluations": Metric("evaluations", 0, 0, "Windows that the model denoised for one video."),
}
METRICS = AGAINST_TRUTH | BOUNDED | {"step": Metric("step", 0, 4, "From the frame before.")}


def parse_names(names: str | Sequence[str], known: Collection[str], kind: str) -> list[str]:
    words = words_in(names)
    for word in words:
        if word not in known:
            raise OptionError(f"unknown {kind} {word!r}; use any of: {', '.join(known)}")
    return list(dict.fromkeys(words))
