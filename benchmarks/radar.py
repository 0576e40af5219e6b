"""Filling and forecasting real radar, beside pysteps: the figures of docs/measurements.md.

    python benchmarks/radar.py FOLDER default blend
    python benchmarks/radar.py FOLDER pysteps        in an environment that has pysteps

FOLDER holds NetCDF files of rain in mm/h. At eight moments of each, one scan or three are hidden
between two on each side, and the scan six steps on is forecast from three. Figures are means over
the files. Forecasts are scored 24 pixels in from the edge, and no data in them counts as dry.
"""

import contextlib
import io
import sys
from pathlib import Path

import numpy as np
import xarray as xr

MOMENTS, BORDER_PIXELS, CSI_THRESHOLD = 8, 24, 1.0
TASKS = {  # the steps shown, and those asked for
    "fill 1": ([0, 1, 3, 4], [2]),
    "fill 3": ([0, 1, 5, 6], [2, 3, 4]),
    "forecast 6": ([0, 1, 2], [8]),
}


def run_model(name, scans, shown, asked):
    import anytween

    return anytween.synthesize(scans, shown, asked, model=name)


def run_blend(name, scans, shown, asked):
    """Cross-fade in a gap, and hold the last scan after it."""
    if asked[0] > shown[-1]:
        return scans[-1:]
    shares = (np.subtract(asked, shown[1]) / (shown[2] - shown[1]))[:, None, None]
    return (1 - shares) * scans[1] + shares * scans[2]


def run_pysteps(name, scans, shown, asked):
    """Lucas-Kanade flow on decibels, and semi-Lagrangian advection: from both sides in a gap."""
    with contextlib.redirect_stdout(io.StringIO()):
        from pysteps import extrapolation, motion

    scans = np.nan_to_num(scans)
    decibels = np.where(scans < 0.1, -15, 10 * np.log10(scans.clip(0.1)))
    find_flow, advect = motion.get_method("LK"), extrapolation.get_method("semilagrangian")
    if asked[0] > shown[-1]:
        return advect(scans[-1], find_flow(decibels), asked[0] - shown[-1])[-1:]
    flow, made = find_flow(decibels[1:3]), []
    for t in np.subtract(asked, shown[1]) / (shown[2] - shown[1]):
        (early,), (late,) = advect(scans[1], flow * t, 1), advect(scans[2], flow * (t - 1), 1)
        both = (1 - t) * early + t * late
        made.append(np.where(np.isnan(early), late, np.where(np.isnan(late), early, both)))
    return np.array(made)


def score_file(path, name, shown, asked):
    """Return the RMSE, the CSI, the total over the truth's, and the worst total off the line."""
    run = {"blend": run_blend, "pysteps": run_pysteps}.get(name, run_model)
    rain, pairs, offsets = xr.load_dataarray(path).values.astype(np.float32), [], []
    for start in np.linspace(0, len(rain) - 1 - max(shown + asked), MOMENTS).astype(int):
        scans, truth = rain[start:][shown], rain[start:][asked]
        made, known = np.nan_to_num(run(name, scans, shown, asked)), np.isfinite(scans).all(0)
        known &= np.isfinite(truth).all(0)
        if asked[0] > shown[-1]:
            known &= np.pad(
                np.ones(np.subtract(known.shape, 2 * BORDER_PIXELS), bool), BORDER_PIXELS
            )
        else:
            line = run_blend(name, scans, shown, asked)
            offsets += [*abs(made[:, known].sum(1) / line[:, known].sum(1) - 1)]
        pairs.append((made[:, known].ravel(), truth[:, known].ravel()))
    made, truth = map(np.concatenate, zip(*pairs, strict=True))
    wet = made >= CSI_THRESHOLD, truth >= CSI_THRESHOLD
    csi = np.sum(wet[0] & wet[1]) / np.sum(wet[0] | wet[1])
    rmse = np.sqrt(np.mean((made - truth) ** 2))
    return rmse, csi, made.sum() / truth.sum(), max(offsets, default=np.nan)


def main(folder, *names):
    print("| Task | Method | RMSE | CSI | Total | Worst total off the line |")
    for task, steps in TASKS.items():
        for name in names:
            rows = np.array(
                [score_file(p, name, *steps) for p in sorted(Path(folder).glob("*.nc"))]
            )
            means = " | ".join(f"{mean:.3f}" for mean in rows.mean(0)[:3])
            print(f"| {task} | {name} | {means} | {rows[:, 3].max():.1%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
