"""y4m is read and written as FFmpeg does it, and a bad stream is an error."""

import io
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytween import InputError, OutputError
from anytween.media import write
from anytween.media.pixels import parse_pixel_format
from anytween.media.y4m import PIX_FMTS, Y4mHeader, open_y4m_stream
from anytween.options import SaveOptions
from tests.jobs.fakes import quick
from tests.media.footage import (
    RGBA,
    YUV,
    as_frames,
    error,
    ffmpeg,
    pan,
    read,
    save,
    with_alpha,
)

HEAD, FRAME = b"YUV4MPEG2 W4 H2 F25:1 Cmono\n", b"FRAME\n12345678"


def read_stream(data):
    source, notes = open_y4m_stream(io.BufferedReader(io.BytesIO(data))), []
    return source, list(source.frames(notes.append)), notes


def assert_same(ours, theirs):
    for timed, other in zip(ours, theirs, strict=True):
        assert (timed.time, timed.frame.format) == (other.time, other.frame.format)
        assert all(map(np.array_equal, timed.frame.planes, other.frame.planes))


@pytest.mark.parametrize(
    ("options", "width"),
    [
        ("-pix_fmt yuv420p -vf setsar=32/27", 63),
        ("-pix_fmt yuvj420p", 64),
        ("-pix_fmt yuv411p", 64),
        ("-pix_fmt yuv420p10le", 64),
        ("-pix_fmt yuv422p12le", 64),
        ("-pix_fmt yuva444p", 63),
        ("-pix_fmt gray", 63),
        ("-pix_fmt gray16le", 63),
    ],
)
def test_it_agrees_with_ffmpeg_both_ways(tmp_path, options, width):
    path = ffmpeg(tmp_path / "in.y4m", f"{options} -strict -1", pan(6, width, 47), "30000/1001")
    (source, ours, _), (file, theirs, _) = read_stream(path.read_bytes()), read(path)
    assert_same(ours, theirs)
    assert replace(source.info, count=6, count_known=True) == replace(file.info, codec=None)
    write(tmp_path / "out.y4m", source.info, ours, [], SaveOptions(lossless=True), print)
    again, frames, _ = read(tmp_path / "out.y4m")
    assert_same(frames, theirs)
    assert again.info == file.info


def test_fields_are_deinterlaced_as_in_a_file(tmp_path):
    path = ffmpeg(tmp_path / "in.y4m", "-pix_fmt yuv420p -vf interlace=scan=bff", pan(12))
    (_, ours, notes), (_, theirs, their_notes) = read_stream(path.read_bytes()), read(path)
    assert_same(ours, theirs)
    assert notes == their_notes and "interlaced" in notes[0]


def test_what_y4m_cannot_hold(tmp_path):
    assert save(tmp_path / "rgb.y4m", as_frames(pan())) == []
    assert error(read(tmp_path / "rgb.y4m")[1], pan()) < 1
    save(tmp_path / "clear.y4m", as_frames(with_alpha(pan()), RGBA))
    assert read(tmp_path / "clear.y4m")[0].info.format.alpha
    uneven = [Fraction(n, 25) for n in (1, 2)]
    tags, times = save(tmp_path / "hd.y4m", as_frames(pan(2), YUV), durations=uneven)
    assert "Colour tags" in tags and "uneven" in times
    with pytest.raises(OutputError, match="exactly"):
        save(tmp_path / "out.y4m", as_frames(pan()), options=SaveOptions(lossless=True))
    with pytest.raises(OutputError, match="cannot hold int32"):
        save(tmp_path / "out.y4m", as_frames(pan().astype(np.int32)))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"\0\0\0 ftypisom", "is not y4m"),
        (HEAD[:-3], "cut short or damaged in its y4m header"),
        (HEAD, "no frames"),
        (HEAD + FRAME * 7 + b"FRA", "cut short in frame 7"),
        (HEAD + FRAME + FRAME[:-1], "cut short in frame 1"),
        (HEAD + FRAME + HEAD, "no y4m frame starts where frame 1"),
        (HEAD.replace(b"W4", b"W0"), "'W0' is not supported"),
        (HEAD.replace(b" H2", b""), "H is missing"),
        (HEAD.replace(b"mono", b"rgb"), "'Crgb' is not supported"),
        (HEAD.replace(b"W4", b"W999999999"), "the limit is"),
        (HEAD.replace(b"F25", b"F999999999"), "rate"),
    ],
)
def test_a_bad_stream(data, words):
    with pytest.raises(InputError, match=f"^standard input .*{words}"):
        read_stream(data)


def test_a_stream_passes_once_and_its_spool_many_times():
    source = read_stream(HEAD + FRAME * 9)[0]
    with pytest.raises(InputError, match="read already"):
        next(source.frames(print))
    data = HEAD + b"".join(b"FRAME Ip\n" + bytes([n] * 8) for n in range(9))
    kept = open_y4m_stream(io.BufferedReader(io.BytesIO(data))).spool()
    pairs = zip(kept.frames(print), kept.frames(print), strict=True)
    assert [a.frame.planes[0][0, 0] + b.frame.planes[0][1, 3] for a, b in pairs] == [
        *range(0, 18, 2)
    ]
    assert (kept.info.count, kept.info.count_known) == (9, True)


RATIOS = st.fractions(Fraction(1, 1000), 1000, max_denominator=10**6)


@quick
@given(st.integers(1, 9999), st.sampled_from(sorted(PIX_FMTS)), st.booleans(), RATIOS, RATIOS)
def test_a_header_reads_back(width, name, full, rate, aspect):
    header = Y4mHeader(
        (width, 7), replace(parse_pixel_format(PIX_FMTS[name]), full_range=full), rate, aspect
    )
    assert Y4mHeader.from_line(header.to_line()) == header


def test_a_rate_of_huge_terms_is_written_in_32_bits():
    rate = Fraction(60 * 10**12 + 1, 10**12 + 7)
    line = Y4mHeader((2, 2), parse_pixel_format("gray"), rate).to_line()
    assert Y4mHeader.from_line(line).rate == pytest.approx(rate)


VALUES = st.sampled_from(["", "3", "-1", "0:0", "1:0", "9" * 30, "t", "m", "422", "\xb2", "mono"])
WORDS = st.lists(st.tuples(st.sampled_from("WHFIACX"), VALUES | st.text(max_size=4)).map("".join))


@quick
@given(WORDS, st.binary(max_size=40))
def test_any_stream_is_read_or_refused(words, rest):
    with suppress(InputError):
        head = " ".join(["YUV4MPEG2 W4 H2 Cmono", *words]).encode()
        source, frames, _ = read_stream(head + b"\n" + FRAME + rest[: len(rest) % 2 * 40])
        assert frames and all(timed.frame.size == source.info.size for timed in frames)
