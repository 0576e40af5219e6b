"""Generated measurements whose true frames are known."""

import numpy as np

START = np.datetime64("2024-05-01T12:00", "ns")
MINUTE = np.timedelta64(1, "m")


def draw_spots(frames=6, count=14, sigma=3.0, speed=(2.0, 1.0), spread=0.0, size=(64, 48), seed=0):
    """Gaussian spots from 0 to about 1, as (T, H, W). `spread` gives each a speed of its own."""
    rng = np.random.default_rng(seed)
    start = rng.uniform(0, 1, (count, 2)) * size - np.multiply(speed, frames / 2)
    velocity = speed + rng.normal(0, spread, (count, 2))
    places = start + velocity * np.arange(frames)[:, None, None]
    across, down = (
        np.exp(-((np.arange(side) - places[..., axis, None]) ** 2) / (2 * sigma**2))
        for axis, side in enumerate(size)
    )
    return np.einsum("tny,tnx->tyx", down, across).astype(np.float32)


def make_rain(frames=6):
    """A radar product as CF has it: packed, masked, north first, with a projection and bounds."""
    import xarray as xr

    rain = 10 * draw_spots(frames).astype(np.float64)
    rain[:, :6, :6] = np.nan
    time = START + 5 * MINUTE * np.arange(frames)
    dataset = xr.Dataset(
        {
            "rain": (("time", "y", "x"), rain, {"units": "mm h-1", "grid_mapping": "crs"}),
            "crs": ((), 0, {"grid_mapping_name": "polar_stereographic"}),
            "time_bnds": (("time", "nv"), np.stack([time - 5 * MINUTE, time], 1)),
        },
        {
            "time": ("time", time, {"bounds": "time_bnds", "long_name": "end of the scan"}),
            "y": ("y", 47.5 - np.arange(48), {"units": "km"}),
            "x": ("x", 0.5 + np.arange(64), {"units": "km"}),
            "lat": (("y", "x"), np.add.outer(np.arange(48.0), np.zeros(64))),
        },
        {"title": "Showers", "history": "Measured"},
    )
    dataset.rain.encoding = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -1}
    dataset.time.encoding = {"units": "minutes since 2024-05-01", "dtype": "int32"}
    return dataset


def rmse(made, truth):
    return float(np.sqrt(np.nanmean(np.square(np.asarray(made, float) - truth))))
