"""Ensemble forecasts of real radar, beside pysteps' STEPS: the figures of docs/npvp.md.

    python benchmarks/ensembles.py FOLDER radar default
    python benchmarks/ensembles.py FOLDER steps        in an environment that has pysteps 1.21

FOLDER holds NetCDF files of rain in mm/h. At the first, middle and last moment that leave room,
ten scans are shown and eight members forecast twelve more. Scores are means over the files, taken
24 pixels in from the edge, and no data in a forecast counts as dry.
"""

import contextlib
import io
import sys
import time
from pathlib import Path

import numpy as np
import xarray as xr

SHOWN, AHEAD, MEMBERS, BORDER_PIXELS = 10, 12, 8, 24
LEADS = 6, 12


def run_model(name, scans):
    import anytween

    seeds = range(1 if name == "default" else MEMBERS)
    times, at = range(SHOWN), range(SHOWN, SHOWN + AHEAD)
    return np.array([anytween.synthesize(scans, times, at, name, seed) for seed in seeds])


def run_steps(name, scans):
    """STEPS on decibels of the last three scans, with Lucas-Kanade flow and six cascade levels."""
    with contextlib.redirect_stdout(io.StringIO()):
        from pysteps import motion, nowcasts

        rain = np.nan_to_num(scans[-3:])
        decibels = np.where(rain < 0.1, -15, 10 * np.log10(rain.clip(0.1)))
        flow = motion.get_method("LK")(decibels)
        settings = {"precip_thr": -10, "kmperpixel": 2, "timestep": 5, "seed": 1}
        members = nowcasts.get_method("steps")(decibels, flow, AHEAD, MEMBERS, 6, **settings)
    return np.where(members >= -10, 10 ** (members / 10), 0)


def score(members, truth):
    """Return the CRPS, the mean's MSE, the spread and the peak, of (members, pixels)."""
    mse = np.mean((members.mean(0) - truth) ** 2)
    crps = abs(members - truth).mean() - abs(members - members[:, None]).mean() / 2
    peak = np.quantile(members[0], 0.999) / np.quantile(truth, 0.999)
    return crps, mse, np.sqrt(members.var(0).mean() / mse), peak


def score_file(path, name, seconds):
    """Return the scores at each lead, and add each ensemble's time to `seconds`."""
    rain = xr.load_dataarray(path).values.astype(np.float32)
    inner = np.pad(np.ones(np.subtract(rain.shape[1:], 2 * BORDER_PIXELS), bool), BORDER_PIXELS)
    run, pairs = run_steps if name == "steps" else run_model, [[] for _ in LEADS]
    for start in np.linspace(0, len(rain) - SHOWN - AHEAD, 3).astype(int):
        scans, future = rain[start : start + SHOWN], rain[start + SHOWN :]
        started = time.perf_counter()
        members = np.nan_to_num(run(name, scans))
        seconds.append(time.perf_counter() - started)
        for lead, found in zip(LEADS, pairs, strict=True):
            known = inner & np.isfinite(scans[-1]) & np.isfinite(future[lead - 1])
            found.append((members[:, lead - 1, known], future[lead - 1, known]))
    return [score(*map(np.hstack, zip(*found, strict=True))) for found in pairs]


def main(folder, *names):
    print("| Method |", *(f"{lead}: CRPS | MSE | Spread | Peak |" for lead in LEADS), "Seconds |")
    for name in names:
        seconds = []
        rows = [score_file(path, name, seconds) for path in sorted(Path(folder).glob("*.nc"))]
        cells = (f"{mean:.3f} |" for mean in np.mean(rows, 0).flat)
        print(f"| {name} |", *cells, f"{np.median(seconds):.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
