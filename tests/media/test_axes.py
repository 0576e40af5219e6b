"""Named axes, and the metadata of ImageJ, OME and GeoTIFF."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import anytween
from anytween import InputError, OptionError
from anytween.axes import Axes, parse_axes
from anytween.media import stack_reader, tiff_writer
from tests.jobs.fakes import quick
from tests.measured import draw_spots, rmse

LENGTHS = {"T": 4, "Z": 3, "C": 2, "S": 3, "Y": 5, "X": 6}
NAMES = st.sets(st.sampled_from("ZCS")).flatmap(
    lambda more: st.permutations([*"TYX", *sorted(more)])
)
SPOTS = (1000 * draw_spots(5)).astype(np.uint16)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_ome(path):
    return tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]["Image"]


def count_up(names, dtype=np.uint16):
    shape = [LENGTHS[name] for name in names]
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


@quick
@given(NAMES.map("".join))
def test_any_order_of_axes_comes_back_as_it_was(names):
    assert parse_axes(names.lower()) == names
    stack = count_up(names)
    axes = Axes.from_shape(names, stack.shape, "it")
    assert axes.to_frame(stack.take(0, axes.time)).size == (6, 5)
    assert np.array_equal(anytween.open(stack, axes=names).to_array(), stack)


@quick
@given(st.text("TZCYXSQnhw ,1", max_size=7) | st.integers())
def test_axes_are_parsed_or_refused(text):
    try:
        names = parse_axes(text)
    except OptionError as error:
        assert "such as TZCYX" in str(error)
    else:
        assert all(names.count(name) == 1 for name in {*names, *"TYX"})


@pytest.mark.parametrize("read_bytes", [2**16, 100, 1])
@pytest.mark.parametrize("order", "CF")
def test_time_may_lie_anywhere_in_a_npy_file(order, read_bytes, monkeypatch):
    monkeypatch.setattr(stack_reader, "_READ_BYTES", read_bytes)
    monkeypatch.setattr(stack_reader, "_BLOCK_BYTES", 400)
    for names in "TCYX", "CTYX", "YXTC", "CYXT":
        np.save("in.npy", np.asarray(stack := count_up(names), order=order))
        anytween.open("in.npy", axes=names).save("out.npy", overwrite=True)
        assert np.array_equal(np.load("out.npy"), stack)


def test_a_shape_that_could_mean_two_things_is_refused_until_it_is_named():
    stack = SPOTS[::2, None]
    tifffile.imwrite("in.tif", np.zeros((6, 5, 44, 52), np.uint16))
    for ambiguous in stack, "in.tif", stack[:, None]:
        with pytest.raises(InputError, match=r"more than one thing.*axes"):
            anytween.open(ambiguous)
    assert anytween.open("in.tif", axes="TZYX").inspect()["width"] == 52
    made = anytween.synthesize(stack, [0, 2, 4], [1], axes="TCYX")
    assert np.array_equal(made[:, 0], anytween.synthesize(SPOTS[::2], [0, 2, 4], [1]))
    with pytest.raises(InputError, match="names 3 axes"):
        anytween.open(stack, axes="TYX")


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", [*map("".join, permutations("TZC"))])
def test_an_ome_file_is_read_by_its_own_axes(order, compression):
    stack, metadata = count_up(f"{order}YX"), {"axes": f"{order}YX"}
    layout = {"photometric": "minisblack", "compression": compression}
    tifffile.imwrite("in.ome.tif", stack, metadata=metadata, **layout)
    assert np.array_equal(anytween.open("in.ome.tif").to_array(), stack)
    assert anytween.open("in.ome.tif").save().path == Path("in-copy.ome.tif")
    expected = stack.transpose(*map(order.index, "TZC"), 3, 4)
    assert np.array_equal(tifffile.imread("in-copy.ome.tif"), expected)


def test_ome_metadata_comes_out_with_the_new_times():
    stack = np.stack([SPOTS[::2], SPOTS[::2, ::-1]])
    metadata = {"axes": "CTYX", "TimeIncrement": 4, "PhysicalSizeX": 0.5, "Name": "Zellkern µ"}
    metadata |= {"Channel": {"Name": ["DAPI", "GFP"]}, "Plane": {"DeltaT": [0, 4, 8, 1, 5, 9]}}
    tifffile.imwrite("in.ome.tif", stack, photometric="minisblack", metadata=metadata)
    assert not anytween.open("in.ome.tif").retime("2x").save("out.ome.tif").notes
    made = tifffile.imread("out.ome.tif")
    assert rmse(made[1, 0], SPOTS[1]) < 25 and rmse(made[3, 1], SPOTS[3, ::-1]) < 25
    pixels = (image := read_ome("out.ome.tif"))["Pixels"]
    assert (image["Name"], [c["Name"] for c in pixels["Channel"]]) == (
        "Zellkern µ",
        ["DAPI", "GFP"],
    )
    assert (pixels["SizeT"], pixels["TimeIncrement"], pixels["PhysicalSizeX"]) == (6, 2, 0.5)
    assert [plane["DeltaT"] for plane in pixels["Plane"]] == list(range(12))


def test_a_hyperstack_keeps_its_axes_and_colours_and_is_never_bigtiff(monkeypatch):
    monkeypatch.setattr(tiff_writer, "_MAX_CLASSIC_TIFF_BYTES", 1)
    luts = [np.tile(np.arange(256, dtype="u1"), (3, 1)) // n for n in (1, 2)]
    metadata = {"axes": "TZCYX", "finterval": 2, "unit": "um", "LUTs": luts, "Ranges": (0, 9, 1, 8)}
    tifffile.imwrite("in.tif", count_up("TZCYX"), imagej=True, resolution=(4, 4), metadata=metadata)
    assert not anytween.open("in.tif").save("out.tif").notes
    with tifffile.TiffFile("out.tif") as file:
        assert not file.is_bigtiff and np.array_equal(file.asarray(), count_up("TZCYX"))
        assert file.series[0].axes == "TZCYX" and file.imagej_metadata["Ranges"] == (0, 9, 1, 8)
        assert np.array_equal(file.imagej_metadata["LUTs"], luts)
    anytween.open("in.tif").save("out.ome.tif")
    pixels = read_ome("out.ome.tif")["Pixels"]
    assert (pixels["SizeZ"], pixels["TimeIncrement"], pixels["PhysicalSizeX"]) == (3, 2, 0.25)


def test_a_plain_tiff_records_the_axes_that_it_was_given():
    anytween.open(count_up("CTZYX"), axes="CTZYX").save("out.tif")
    assert np.array_equal(
        anytween.open("out.tif").to_array(), count_up("CTZYX").transpose(1, 2, 0, 3, 4)
    )


GEOTIFF = [
    (33550, "d", 3, (10.0, 10.0, 0.0)),
    (33922, "d", 6, (0.0, 0.0, 0.0, 5e5, 4e6, 0.0)),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
    (42113, "s", 0, "65535"),
]


@pytest.mark.parametrize("layout", ["pages", "files", "bands"])
def test_a_geotiff_keeps_its_place_and_its_no_data(layout):
    stack, name = SPOTS[::2].copy(), "in" if layout == "files" else "in.tif"
    stack[:, :6] = 65535
    options = {"extratags": GEOTIFF, "photometric": "minisblack", "metadata": None}
    if layout == "files":
        Path("in").mkdir()
        for number, image in enumerate(stack):
            tifffile.imwrite(f"in/{number}.tif", image, **options)
    else:
        tifffile.imwrite(
            name, stack, planarconfig="separate" if layout == "bands" else None, **options
        )
    axes = "TYX" if layout == "bands" else None
    result = anytween.open(name, axes=axes).retime("2x").save()
    files = sorted(result.path.iterdir()) if layout == "files" else [result.path]
    made = tifffile.imread(files)
    assert not result.notes and made.dtype == np.uint16 and np.array_equal(made[::2], stack)
    assert (made[:, :6] == 65535).all() and rmse(made[1, 6:], SPOTS[1, 6:]) < 25
    with tifffile.TiffFile(files[0]) as file:
        assert all(file.pages.first.tags[code].value == value for code, *_, value in GEOTIFF)
        assert len(file.pages) == (6 if layout == "pages" else 1)
    anytween.open(name, size=32, axes=axes).save("small.tif")
    with tifffile.TiffFile("small.tif") as file:
        assert file.pages.first.tags[33550].value == (20, 20, 0)
