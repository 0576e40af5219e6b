"""The sound, subtitles and reel name of a part."""

from fractions import Fraction

import av
import numpy as np
import pytest

from anytween.media import demux
from anytween.media.timecode import Timecode
from anytween.options import SaveOptions
from anytween.timeline import Edit
from tests.media.footage import X264, copy, ffmpeg, pan, sound
from tests.media.test_mux import cues, edit

LOSSLESS = SaveOptions(lossless=True)


def record(path, seconds, args, rate=48000):
    """Make a tiny video with noise for its sound. `args` may start with more inputs."""
    inputs = f"-f lavfi -i color=s=16x16:r=10:d={seconds}"
    inputs += f" -f lavfi -i anoisesrc=d={seconds}:r={rate}:a=0.3:c=pink:seed=1"
    return ffmpeg(path, f"{inputs} {args} {X264} -g 10")


def write_srt(path, spans):
    def clock(seconds):
        return f"00:{seconds // 60:02}:{seconds % 60:02},000"

    blocks = (f"1\n{clock(start)} --> {clock(end)}\nAt {start}\n" for start, end in spans)
    path.write_text("\n".join(blocks))


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("in.mp4", "aac -aac_coder fast -aac_pns 0"),
        ("in.mkv", "aac -aac_coder fast -aac_pns 0"),
        ("in.mkv", "libopus -compression_level 0"),
        ("in.mkv", "pcm_s16le"),
        ("in.ts", "mp2"),
    ],
)
def test_a_part_has_the_very_samples_of_the_whole(tmp_path, name, codec):
    source, start = record(tmp_path / name, 5, f"-c:a {codec}"), Fraction(43, 10)
    edit(tmp_path / "whole.mov", 5, Edit(source, end=Fraction(5)), options=LOSSLESS)
    edit(tmp_path / "part.mov", 0.5, Edit(source, start, start + Fraction(1, 2)), options=LOSSLESS)
    whole, part = sound(tmp_path / "whole.mov"), sound(tmp_path / "part.mov")
    assert len(part) == 24000 and part.std() > 0.02
    assert np.abs(part - whole[206400:230400])[240:-240].max() < 1e-3


def test_a_part_of_joined_recordings_is_found_across_the_jump(tmp_path):
    pieces = [
        record(tmp_path / f"{offset}.ts", 4, f"-c:a mp2 -output_ts_offset {offset}").read_bytes()
        for offset in (50, 10)
    ]
    source = tmp_path / "in.ts"
    source.write_bytes(b"".join(pieces))
    edit(tmp_path / "whole.mov", 8, Edit(source), options=LOSSLESS)
    whole = sound(tmp_path / "whole.mov")
    for start in (3, 5, 7):
        path = tmp_path / f"{start}.mov"
        edit(path, 2 - start // 7, Edit(source, Fraction(start)), options=LOSSLESS)
        part = sound(path)[240:-240]
        assert np.abs(part - whole[start * 48000 + 240 :][: len(part)]).max() < 1e-3


@pytest.mark.parametrize(
    ("name", "args"),
    [("in.mov", "-c:a pcm_s16le -c:s mov_text"), ("in.mkv", "-c:a pcm_s16le"), ("in.ts", "-sn")],
)
def test_a_part_reads_only_the_packets_near_it(tmp_path, monkeypatch, name, args):
    write_srt(tmp_path / "s.srt", [(0, 2), (148, 151), (298, 300)])
    source = record(tmp_path / name, 300, f"-i s.srt -map 0 -map 1 -map 2 {args}", 16000)
    demux.scan_recordings(source)  # the one pass that an MPEG stream needs, whatever the part
    read_packets, read = demux.read_packets, []

    def count_packets(*args):
        for packet in read_packets(*args):
            read.append(packet.size)
            yield packet

    monkeypatch.setattr(demux, "read_packets", count_packets)
    for start, end in (0, Fraction(1)), (150, Fraction(151)), (299, Fraction(300)), (299, None):
        read.clear()
        path = tmp_path / f"{start}-{end}.mkv"
        assert edit(path, 1, Edit(source, Fraction(start), end)) == []
        assert len(read) < 600 and sound(path).std() > 0.01  # the file has over 7,000
        assert name == "in.ts" or [cue[:2] for cue in cues(path)] == [(0, 1)]


@pytest.mark.parametrize(("name", "codec"), [("in.mp4", "mov_text"), ("in.mkv", "ass")])
def test_a_subtitle_that_began_long_before_a_part_is_shown(tmp_path, name, codec):
    write_srt(tmp_path / "s.srt", [(1, 2), (5, 41), (42, 50), (55, 58)])
    source = record(tmp_path / name, 60, f"-i s.srt -map 0 -map 2 -c:s {codec}", 8000)
    edit(tmp_path / "a.mkv", 3, Edit(source, Fraction(40), Fraction(43)))
    assert cues(tmp_path / "a.mkv") == [(0, 1, b"At 5"), (2, 3, b"At 42")]


def test_truehd_in_matroska_keeps_its_length(tmp_path):
    source = record(tmp_path / "in.mkv", 0.5, "-c:a truehd -strict -2")
    edit(tmp_path / "a.mov", 0.5, Edit(source, end=Fraction(1, 2)), options=LOSSLESS)
    assert np.abs(sound(tmp_path / "a.mov") - sound(source)[:24000])[:-240].max() < 1e-3


def read_reel_names(path):
    with av.open(str(path)) as container:
        tags = {"file": container.metadata} | {s.type: s.metadata for s in container.streams}
    found = ((kind, k, v) for kind, one in tags.items() for k, v in one.items())
    return {kind: value for kind, key, value in found if key.lower() == "reel_name"}


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("in.mov", f"{X264} -metadata:s:v reel_name=A001C003"),
        ("in.mxf", "-c:v mpeg2video -metadata reel_name=A001C003"),
        ("in.mkv", f"{X264} -metadata reel_name=A001C003"),
    ],
)
def test_reel_names_are_kept(tmp_path, name, args):
    source = ffmpeg(tmp_path / name, f"{args} -timecode 01:00:00:00", pan())
    for suffix, place in (".mov", "data"), (".mkv", "video"), (".mp4", "file"):
        copy(source, tmp_path / f"a{suffix}")
        assert read_reel_names(tmp_path / f"a{suffix}")[place] == "A001C003"
    edit(tmp_path / "slow.mov", 0.4, Edit(source, slow=Fraction(2)))  # it has no timecode track
    assert read_reel_names(tmp_path / "slow.mov")["file"] == "A001C003"


@pytest.mark.parametrize("fps", [30, 60])
def test_drop_frame_timecodes_skip_the_right_numbers(fps):
    expected = [
        f"00:{minute:02}:{second:02};{frame:02}"
        for minute in range(12)
        for second in range(60)
        for frame in range(fps)
        if second or frame >= fps // 15 or minute % 10 == 0
    ]
    rate = Fraction(1000 * fps, 1001)
    assert [str(Timecode(n, fps, rate, True)) for n in range(len(expected))] == expected
