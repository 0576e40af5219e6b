"""The metrics by name, and what each means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from anytween.errors import OptionError


@dataclass(frozen=True)
class Metric:
    label: str
    ideal: float  # what the true frames score
    decimals: int
    meaning: str


METRICS = {
    "psnr": Metric("PSNR", 80, 2, "In dB, over all channels, at most 80. Higher is better."),
    "ssim": Metric("SSIM", 1, 4, "Gaussian window of 11, mean of channels. Higher is better."),
    "lpips": Metric("LPIPS", 0, 4, "Perceptual distance. Lower is better."),
    "detail": Metric("detail", 1, 2, "Edge strength over the truth's. Blur takes it below 1."),
    "brightness": Metric("brightness", 1, 2, "The share of the true brightness that is kept."),
    "ie": Metric("IE", 0, 2, "RMS length of the colour error, in 8-bit levels. Lower is better."),
    "mae": Metric("MAE", 0, 2, "Mean absolute error, in 8-bit levels. Lower is better."),
    "fvd": Metric("FVD", 0, 1, "Fréchet distance of the hidden frames as videos. Lower is better."),
}


def parse_metrics(metrics: str | Sequence[str]) -> list[str]:
    text = metrics if isinstance(metrics, str) else ",".join(metrics)
    names = re.findall(r"[^\s,]+", text.lower()) or [""]
    for name in names:
        if name not in METRICS:
            raise OptionError(f"unknown metric {name!r}; use any of: {', '.join(METRICS)}")
    return list(dict.fromkeys(names))
