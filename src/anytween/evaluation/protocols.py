"""What is measured on each kind of footage, unless the user says otherwise."""

from dataclasses import dataclass

from anytween.evaluation.baselines import Baseline, black, blend, hold

USUAL = "psnr,ssim,lpips,detail"


@dataclass(frozen=True)
class Protocol:
    tasks: str
    metrics: str = USUAL
    windows: int = 256
    baselines: tuple[Baseline, ...] = (hold, blend)


FOOTAGE = Protocol("2+2:1@2x,4+4:5,4:5,0+4:5", windows=16)
TRIPLETS = Protocol("1+1:1@2x", f"{USUAL},ie,mae", windows=1_000_000)
PAPER = {  # the tasks of its Tables 1 to 6
    "kth": Protocol("5+5:5,5+5:10,10:10,10:20"),
    # Digits are mostly black, so a frame with no digits scores well, and must be seen to.
    "smmnist": Protocol(
        "5+5:5,5+5:10,5:10", f"{USUAL},brightness,fvd", baselines=(hold, blend, black)
    ),
    "bair": Protocol("2+2:5,9+9:7,2:28", f"{USUAL},fvd"),
    "kitti": Protocol("2+2:5,4:5"),
    "cityscapes": Protocol("2+2:8,2:28", f"{USUAL},fvd"),
}
