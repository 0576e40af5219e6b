from fractions import Fraction
from itertools import repeat

import av
import numpy as np
import pytest
from av.stream import Disposition

from anytween.media import open_source
from anytween.options import SaveOptions
from anytween.timeline import Edit
from tests.media.footage import X264, YUV, as_frames, copy, ffmpeg, heard, pan, save, sound, tone

BEEP = tone(1, during="0.3,0.6")
HALF = Fraction(1, 2)


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """One second with two sound tracks, subtitles, chapters, a font and a title."""
    folder = tmp_path_factory.mktemp("film")
    (folder / "s.srt").write_text("1\n00:00:00,200 --> 00:00:00,700\nHé <i>there</i>\n", "utf-8")
    (folder / "font.ttf").write_bytes(b"glyphs")
    chapter = "[CHAPTER]\nTIMEBASE=1/10\nSTART={}\nEND={}\ntitle={}\n"
    marks = chapter.format(0, 4, "One") + chapter.format(4, 10, "Two")
    (folder / "c.txt").write_text(f";FFMETADATA1\n{marks}")
    args = f"{BEEP} -i s.srt -i c.txt -map 0 -map 1 -map 1 -map 2 -map_chapters 3 {X264} -c:s ass"
    args += " -c:a:0 flac -c:a:1 pcm_s16le -ac:a:1 6 -metadata:s:a:1 language=jpn"
    args += " -disposition:a:0 0 -disposition:a:1 default -metadata title=Film"
    args += " -attach font.ttf -metadata:s:t mimetype=font/ttf"
    return ffmpeg(folder / "film.mkv", args, pan(25))


def edit(path, seconds, *edits, **facts):
    frames = list(repeat(as_frames(pan(1), YUV)[0], int(seconds * 10)))
    return save(path, frames, Fraction(10), edits=edits, **facts)


def cues(path):
    with av.open(str(path)) as container:
        return [
            (float(p.pts * p.time_base), float((p.pts + p.duration) * p.time_base), line.dialogue)
            for p in container.demux(subtitles=0)
            if p.size > 2
            for line in p.decode()
        ]


def chapters(path):
    return [tuple(chapter.values()) for chapter in open_source(path).facts["chapters"]]


def packets(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(audio=0)]


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".mov", ".webm"])
def test_every_track_is_carried(film, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    notes = copy(film, path)
    with av.open(str(path)) as container:
        first, second = container.streams.audio
        assert (first.channels, second.channels, second.language) == (1, 6, "jpn")
        assert [bool(s.disposition & Disposition.default) for s in (first, second)] == [False, True]
        assert container.metadata["title"] == "Film"
        fonts = [stream.data for stream in container.streams.attachments]
    assert fonts == [b"glyphs"] if suffix == ".mkv" else "Attachments" in notes[-1]
    for track in (0, 1):
        assert heard(sound(path, track)) == pytest.approx((0.3, 0.6), abs=0.003)
    ((start, end, text),) = cues(path)
    assert (start, end, text.decode()) == (
        pytest.approx(0.2, abs=0.01),
        pytest.approx(0.7, abs=0.01),
        "Hé there",
    )
    assert chapters(path) == [("One", 0, 0.4), ("Two", 0.4, 1)]


@pytest.mark.parametrize(
    ("name", "args", "start"),
    [
        ("in.ts", f"{BEEP} -c:a aac -output_ts_offset 10", 0.3),
        ("in.mkv", f"-itsoffset 0.1 {BEEP} -c:a flac", 0.4),
        ("in.mp4", f"{BEEP} -c:a aac -ac 8", 0.3),
    ],
)
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_audio_stays_with_the_picture(tmp_path, name, args, start, suffix):
    copy(ffmpeg(tmp_path / name, f"{args} {X264}", pan(25)), tmp_path / f"a{suffix}")
    assert heard(sound(tmp_path / f"a{suffix}"))[0] == pytest.approx(start, abs=0.003)


def test_unedited_packets_are_untouched(tmp_path):
    source = ffmpeg(tmp_path / "in.mp4", f"{BEEP} {X264} -c:a aac", pan())
    copy(source, tmp_path / "a.mp4")
    assert packets(tmp_path / "a.mp4") == packets(source)


@pytest.mark.parametrize("slow", [HALF, Fraction(3, 2), Fraction(4), Fraction(8)])
def test_slow_motion_keeps_the_pitch(film, tmp_path, slow):
    path = tmp_path / "a.mkv"
    edit(path, slow, Edit(film, slow=slow))
    samples = sound(path)
    assert len(samples) == 48000 * slow
    assert np.divide(heard(samples), float(slow)) == pytest.approx(
        (0.3, 0.6), abs=0.025 if slow < 1 else 0.015
    )
    assert np.abs(np.fft.rfft(samples)).argmax() / slow == pytest.approx(440, abs=5)
    assert cues(path)[0][:2] == pytest.approx((0.2 * slow, 0.7 * slow))
    assert chapters(path)[1] == ("Two", pytest.approx(0.4 * slow), slow)


def test_edits_are_laid_end_to_end_to_the_sample(film, tmp_path):
    other = ffmpeg(tmp_path / "b.mov", f"{tone(2, 880, 22050)} {X264} -c:a pcm_s16le", pan())
    np.save(tmp_path / "mute.npy", pan())
    path = tmp_path / "a.mkv"
    edits = Edit(tmp_path / "mute.npy", end=HALF), Edit(film, Fraction(9, 20), Fraction(11, 20))
    edit(path, 1.5, *edits, Edit(None, end=Fraction(2, 5)), Edit(other))
    samples = sound(path)
    assert len(samples) == 72000 and not samples[:24000].any() and not samples[28800:48000].any()
    assert samples[24300:28500] == pytest.approx(sound(film)[21900:26100], abs=1e-4)
    assert np.abs(np.fft.rfft(samples[48000:])).argmax() * 2 == 880
    assert np.abs(np.diff(samples)).max() < 1.05 * 0.5 * 2 * np.pi * 880 / 48000  # no click
    assert not sound(path, 1)[28800:].any()
    assert cues(path)[0][:2] == (0.5, 0.6) and chapters(path) == [("Two", 0.5, 0.6)]


def test_a_loop_fades_at_both_ends(tmp_path):
    source = ffmpeg(tmp_path / "in.mkv", f"{tone(2)} {X264} -c:a flac", pan())
    edit(tmp_path / "a.mkv", 0.5, Edit(source), loops=True)
    level = np.abs(sound(tmp_path / "a.mkv"))
    assert len(level) == 24000 and max(*level[:10], *level[-10:]) < 0.01
    assert min(level[240:400].max(), level[-400:-240].max()) > 0.49


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_lossless_audio_is_exact(tmp_path, suffix):
    source = ffmpeg(tmp_path / "in.mov", f"{BEEP} {X264} -c:a pcm_s16le", pan())
    edit(tmp_path / f"a{suffix}", 1, Edit(source), options=SaveOptions(lossless=True))
    assert np.array_equal(sound(tmp_path / f"a{suffix}"), sound(source))


def test_picture_subtitles_need_matroska(tmp_path):
    def segment(time, kind, body=b""):
        return b"PG" + (time * 90).to_bytes(4) + bytes([0] * 4 + [kind, 0, len(body)]) + body

    composition = bytes([0, 64, 0, 48, 16, 0, 0, 128, 0, 0, 0])
    data = b"".join(segment(time, 22, composition) + segment(time, 128) for time in (0, 400))
    (tmp_path / "s.sup").write_bytes(data)
    source = ffmpeg(tmp_path / "in.mkv", f"-i s.sup -map 0 -map 1 {X264} -c:s copy", pan(25))
    assert ".mkv holds them" in copy(source, tmp_path / "a.mp4")[0]
    edit(tmp_path / "a.mkv", 2, Edit(source, slow=Fraction(2)))
    with av.open(str(tmp_path / "a.mkv")) as container:
        assert [packet.pts for packet in container.demux(subtitles=0) if packet.size] == [0, 800]
    edit(tmp_path / "part.mkv", 0.5, Edit(source, Fraction(1, 10)))  # the first is still shown
    with av.open(str(tmp_path / "part.mkv")) as container:
        assert [packet.pts for packet in container.demux(subtitles=0) if packet.size] == [0, 300]


def test_cover_art_is_an_attachment_not_the_video(tmp_path):
    cover = ffmpeg(tmp_path / "cover.png", "", pan(1, 96, 96))
    args = f"-i cover.png -map 0 -map 1 {X264} -c:v:1 copy -disposition:v:1 attached_pic"
    copy(ffmpeg(tmp_path / "in.mp4", args, pan()), tmp_path / "a.mkv")
    assert open_source(tmp_path / "a.mkv").info.size == (64, 48)
    assert cover.read_bytes() in (tmp_path / "a.mkv").read_bytes()


def test_pictures_alone_say_what_is_left_out(film, tmp_path):
    (note,) = copy(film, tmp_path / "a.npy")
    assert "sound or subtitles or chapters" in note and ".mkv" in note


@pytest.mark.parametrize("codec", ["pcm_s24le", "flac", "libopus"])
def test_audio_in_mp4_is_what_every_player_takes(tmp_path, codec):
    source = ffmpeg(tmp_path / "in.mkv", f"{BEEP} {X264} -c:a {codec}", pan(25))
    (note,) = copy(source, tmp_path / "a.mp4")
    assert open_source(tmp_path / "a.mp4").facts["tracks"][0]["codec"] == "aac"
    assert "AAC" in note and "`lossless=True`" in note


@pytest.mark.parametrize(
    ("old", "timecode", "new", "start", "expected"),
    [
        ("25", "01:02:03:04", "25", 0, "01:02:03:04"),
        ("25", "01:02:03:04", "50", 0, "01:02:03:08"),
        ("30000/1001", "00:01:00;02", "60000/1001", 0, "00:01:00;04"),
        ("30000/1001", "00:01:00;02", "60", 0, None),
        ("25", "01:02:03:04", "1000", 0, None),
        ("25", "01:02:03:04", "60", 0, None),
        ("25", "01:02:03:04", "25", Fraction(22, 25), "01:02:04:01"),
        ("25", "01:02:03:04", "50", Fraction(3, 50), "01:02:03:11"),
        ("25", "23:59:59:24", "25", Fraction(2, 25), "00:00:00:01"),
        ("24000/1001", "01:00:00:00", "24000/1001", Fraction(1001), "01:16:40:00"),
        ("30000/1001", "00:00:59;29", "30000/1001", Fraction(1001, 30000), "00:01:00;02"),
        ("30000/1001", "00:09:59;29", "60000/1001", Fraction(1001, 30000), "00:10:00;00"),
        ("30000/1001", "01:00:00;00", "30000/1001", Fraction(3600), "02:00:00;00"),
    ],
)
def test_timecode_is_kept_while_it_is_true(tmp_path, old, timecode, new, start, expected):
    source = ffmpeg(tmp_path / "in.mov", f"{X264} -timecode {timecode}", pan(), old)
    assert [track["kind"] for track in open_source(source).facts["tracks"]] == ["timecode"]
    path = tmp_path / "a.mp4"
    notes = save(path, as_frames(pan(), YUV), Fraction(new), edits=[Edit(source, start)])
    with av.open(str(path)) as container:
        assert container.streams.video[0].metadata.get("timecode") == expected
    assert [timecode in note for note in notes] == ([] if expected else [True])


def test_other_tracks_are_named_when_left_out(tmp_path):
    (tmp_path / "gps.bin").write_bytes(bytes(64))
    args = f"-f data -i gps.bin -map 0 -map 0 -map 1 {X264} -c:d copy"
    source = ffmpeg(tmp_path / "in.ts", args, pan())
    assert copy(source, tmp_path / "a.mkv") == [
        "These tracks of in.ts are left out: video (h264), data (bin_data)."
    ]


def test_the_track_that_holds_chapters_is_not_a_loss(film, tmp_path):
    copy(film, tmp_path / "a.mp4")
    assert copy(tmp_path / "a.mp4", tmp_path / "b.mp4") == []


PLACE = "+48.8577+002.2950/"


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("in.mp4", f"-metadata location={PLACE}"),
        ("in.mov", f"-metadata location={PLACE}"),
        ("in.3gp", f"-metadata location={PLACE}"),
        (
            "in.mov",
            f"-movflags use_metadata_tags -metadata com.apple.quicktime.location.ISO6709={PLACE}"
            " -metadata com.apple.quicktime.location.name=48.857",
        ),
        ("in.mkv", "-metadata:s:v GPSLatitude=48.8577 -metadata:s:a RECORDING_LOCATION=48.857"),
        ("in.mkv", "-metadata xmp='<exif:GPSLatitude>48.8577</exif:GPSLatitude>'"),
        ("in.mkv", "-i c.txt -map_chapters 2"),
        ("in.flv", "-metadata latitude=48.8577"),
    ],
)
def test_location_tags_are_left_out_of_any_clip(film, tmp_path, name, args, suffix):
    chapter = "[CHAPTER]\nTIMEBASE=1/10\nSTART=0\nEND=2\ntitle=One\nlocation=48.8577\n"
    (tmp_path / "c.txt").write_text(f";FFMETADATA1\n{chapter}")
    source = ffmpeg(tmp_path / name, f"{tone(0.2)} {args} {X264} -c:a aac", pan())
    path = tmp_path / f"a{suffix}"
    notes = edit(path, 1.2, Edit(film, end=Fraction(1)), Edit(source))
    assert not any(mark in path.read_bytes() for mark in (b"48.857", b"loci", b"\xa9xyz"))
    (note,) = (note for note in notes if "location" in note)
    assert name in note and open_source(path).facts["metadata"]["title"] == "Film"


def test_tags_that_only_look_like_a_location_are_kept(tmp_path):
    tags = {"ALLOCATION": "a", "TRANSLATOR": "b", "COMMENT": "on location"}
    args = " ".join(f"-metadata '{key}={value}'" for key, value in tags.items())
    assert copy(ffmpeg(tmp_path / "in.mkv", f"{args} {X264}", pan()), tmp_path / "a.mkv") == []
    assert tags.items() <= open_source(tmp_path / "a.mkv").facts["metadata"].items()
