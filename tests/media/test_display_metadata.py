"""Projection, stereo layout, crop, HDR metadata and alpha, and the notes on what is lost."""

import io
import struct
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

import anytween
from anytween.errors import InputError
from anytween.media import matroska_elements, open_source
from anytween.media.display_metadata import check_dolby_vision
from anytween.media.side_data import LightLevels, Orientation, TrackHeader, read_side_data
from anytween.timeline import Projection
from tests.media.footage import (
    RGBA,
    X264,
    colours,
    copy,
    error,
    ffmpeg,
    pan,
    read,
    sound,
    tone,
    with_alpha,
)

MOVIES = ["out.mp4", "out.mov", "out.mkv", "out.webm"]


def box(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", 8 + len(body)) + kind + body


def sv3d(kind: bytes = b"equi", data: bytes = bytes(20), yaw: int = 0) -> bytes:
    pose = box(b"prhd", struct.pack(">4x3i", yaw << 16, 0, 0))
    return box(b"sv3d", box(b"svhd", bytes(5)) + box(b"proj", pose + box(kind, data)))


def write_mp4(path: Path, boxes: bytes, parent: bytes | None = None, args: str = X264) -> Path:
    """A pan with boxes appended to its sample entry, or to another parent."""
    data = bytearray(ffmpeg(path, args, pan()).read_bytes())
    at = data.rindex(b"moov") - 4
    entry = data[data.index(b"stsd", at) + 16 :][:4]
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", entry):
        at = data.index(kind, at) - 4
        (size,) = struct.unpack_from(">I", data, at)
        struct.pack_into(">I", data, at, size + len(boxes))
        if kind == parent:
            break
    data[at + size : at + size] = boxes
    path.write_bytes(data)
    return path


def remux(source: Path, target: Path, sei: bytes = b"") -> Path:
    """Copy the video with FFmpeg's own muxer, with an H.264 SEI message before each picture."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux(video=0):
            if packet.size:
                unit = (len(sei) + 2).to_bytes(4) + b"\6" + sei + b"\x80" if sei else b""
                made = av.Packet(unit + bytes(packet))
                made.pts, made.dts, made.time_base = packet.pts, packet.dts, packet.time_base
                made.is_keyframe, made.stream = packet.is_keyframe, stream
                new.mux(made)
    return target


def side_data(path: Path) -> dict[str, bytes]:
    """What FFmpeg's demuxer and decoder find."""
    with av.open(str(path)) as container:
        return read_side_data(next(container.decode(video=0)))


@pytest.mark.parametrize("name", MOVIES)
@pytest.mark.parametrize("through", [None, "between.mkv"])
def test_projection_and_stereo_are_kept(tmp_path, name, through):
    boxes = box(b"st3d", bytes(4) + b"\1") + sv3d(yaw=90)
    source = write_mp4(tmp_path / "in.mp4", boxes, args=f"{tone(0.24)} {X264}")
    expected = side_data(source)
    assert copy(remux(source, tmp_path / through) if through else source, tmp_path / name) == []
    found = side_data(tmp_path / name)
    assert found["SPHERICAL"] == expected["SPHERICAL"]
    assert found["STEREO3D"][:8] == expected["STEREO3D"][:8] == struct.pack("2i", 2, 0)
    result, frames, _ = read(tmp_path / name)
    assert result.info.pixel_aspect == 1
    assert error(frames, pan()) < 4
    assert through or np.abs(sound(tmp_path / name)).max() > 0.4
    with av.open(str(tmp_path / name)) as container:
        tags = container.streams.video[0].metadata
    assert "title" not in tags
    assert tags.get("handler_name", "VideoHandler") == "VideoHandler"


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (b"cbmp", struct.pack(">8xI", 2)),
        (b"equi", struct.pack(">12x2I", 2**30, 2**30)),
        (b"mshp", bytes(range(256)) * 80),
    ],
    ids=["cube map", "180 degrees", "mesh"],
)
def test_other_projections_cross_containers(tmp_path, kind, data):
    copy(write_mp4(tmp_path / "in.mp4", sv3d(kind, data)), tmp_path / "out.mkv")
    copy(tmp_path / "out.mkv", tmp_path / "out.mov")
    assert sv3d(kind, data)[21:] in (tmp_path / "out.mov").read_bytes()
    assert len(read(tmp_path / "out.mov")[1]) == 6


def test_the_older_xml_becomes_boxes(tmp_path):
    fields = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "a camera"}
    fields |= {"ProjectionType": "equirectangular", "StereoMode": "left-right"}
    xml = "".join(f"<GSpherical:{k}>{v}</GSpherical:{k}>" for k, v in fields.items()).encode()
    uuid = box(b"uuid", bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml)
    copy(write_mp4(tmp_path / "in.mp4", uuid, b"trak"), tmp_path / "out.mp4")
    facts = open_source(tmp_path / "out.mp4").describe()
    assert (facts["projection"], facts["stereo"]) == ("equirectangular", "left_right")


def test_frame_packing_is_kept_in_the_stream_and_the_container(tmp_path):
    source = ffmpeg(tmp_path / "in.ts", f"{X264} -x264-params frame-packing=3", pan())
    copy(source, tmp_path / "out.mp4")
    assert box(b"st3d", bytes(4) + b"\2") in (tmp_path / "out.mp4").read_bytes()
    raw = ffmpeg(tmp_path / "out.h264", "-i out.mp4 -c copy")
    assert open_source(raw).info.display.stereo == "left_right"


def test_a_layout_that_only_matroska_holds(tmp_path):
    source = ffmpeg(tmp_path / "in.mkv", f"{X264} -metadata:s:v stereo_mode=right_left", pan())
    assert copy(source, tmp_path / "out.mkv") == []
    assert open_source(tmp_path / "out.mkv").info.display.stereo == "right_left"
    assert "stereo layout (right_left)" in copy(source, tmp_path / "out.mp4")[0]


def test_turning_a_picture_moves_its_eyes():
    assert Orientation.from_exif(3).apply_to_stereo("left_right") == "right_left"
    assert Orientation.from_exif(6).apply_to_stereo("left_right") == "top_bottom"
    assert Orientation.from_exif(6).apply_to_stereo("top_bottom") == "right_left"


@pytest.mark.parametrize("name", ["out.gif", "out", "out.y4m", "out.npy"])
def test_other_outputs_name_what_they_cannot_hold(tmp_path, name):
    source = write_mp4(tmp_path / "in.mp4", box(b"st3d", bytes(4) + b"\1") + sv3d())
    projection, stereo = copy(source, tmp_path / name)
    assert "360-degree projection" in projection
    assert "stereo layout" in stereo


def test_a_job_keeps_the_projection_of_photo_spheres(tmp_path):
    (tmp_path / "in").mkdir()
    for number, frame in enumerate(pan(2)):
        xmp = b'<rdf:Description GPano:ProjectionType="equirectangular"/>'
        Image.fromarray(frame).save(tmp_path / "in" / f"{number}.jpg", xmp=xmp)
    anytween.open(tmp_path / "in", size=32).retime(fps="2x").save(tmp_path / "out.mp4")
    assert open_source(tmp_path / "out.mp4").info.display.projection == Projection()


@pytest.mark.parametrize(
    ("name", "codec"),
    [("out.mp4", "vp9"), ("out.mov", "prores"), ("out.mkv", "ffv1"), ("out.webm", None)],
)
def test_static_hdr_metadata_is_kept_in_any_codec(tmp_path, name, codec):
    corners = 13250, 34500, 7500, 3000, 34000, 16000, 15635, 16450
    boxes = box(b"mdcv", struct.pack(">8H2I", *corners, 10_000_000, 50))
    boxes += box(b"clli", struct.pack(">2H", 900, 300))
    boxes += box(b"amve", struct.pack(">I2H", 3_140_000, 15635, 16450))
    notes = copy(write_mp4(tmp_path / "in.mov", boxes), tmp_path / name, codec=codec)
    levels = LightLevels.from_info(open_source(tmp_path / name).info)
    expected = 0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329
    assert levels.chromaticities == pytest.approx(expected)
    assert levels.luminance_nits == pytest.approx((0.005, 1000))
    assert levels.content_nits == (900, 300)
    if name in ("out.mp4", "out.mov"):
        assert levels.ambient == pytest.approx((314, 0.3127, 0.329))
    else:
        assert any("ambient" in note for note in notes)


@pytest.mark.parametrize("through", [None, "between.mkv"])
@pytest.mark.parametrize(("across", "down"), [(0, 0), (-4, 2), (1, 1)])
def test_the_container_s_crop_is_applied(tmp_path, through, across, down):
    clap = box(b"clap", struct.pack(">8i", 48, 1, 40, 1, across, 1, down, 1))
    source = write_mp4(tmp_path / "in.mov", clap)
    opened, frames, notes = read(remux(source, tmp_path / through) if through else source)
    assert (opened.info.size, opened.info.pixel_aspect, notes) == ((48, 40), 1, [])
    assert error(frames, pan()[:, 4 + down : 44 + down, 8 + across : 56 + across]) < 3


@pytest.mark.parametrize("numbers", [(480, 1, 40, 1, 0, 1, 0, 1), (0,) * 8])
def test_an_impossible_crop_is_ignored(tmp_path, numbers):
    source = write_mp4(tmp_path / "in.mov", box(b"clap", struct.pack(">8i", *numbers)))
    assert open_source(source).info.size == (64, 48)


def test_matroska_stays_valid(tmp_path):
    copy(write_mp4(tmp_path / "in.mp4", sv3d()), tmp_path / "out.mkv")
    assert matroska_elements.read_header(tmp_path / "out.mkv", 0).projection == Projection()
    ffmpeg(tmp_path / "copy.mkv", "-err_detect crccheck+explode -xerror -i out.mkv -c copy")
    assert len(read(tmp_path / "copy.mkv")[1]) == 6


@pytest.mark.parametrize("name", ["out.mkv", "out.webm"])
@pytest.mark.parametrize("stereo", [None, "left_right"])
def test_matroska_holds_a_projection_beside_a_pixel_aspect(tmp_path, name, stereo):
    """The track entry is rewritten twice, and the audio's entry and the checksum must survive."""
    boxes = sv3d(yaw=90) + box(b"clli", struct.pack(">2H", 900, 300))
    if stereo:
        boxes += box(b"st3d", bytes(4) + b"\2")
    # Lossless VP9 is kept as it is, and has no pixel aspect of its own.
    args = f"{tone(0.24)} -vf setsar=2 -c:v libvpx-vp9 -lossless 1 -pix_fmt yuv420p"
    source, output = write_mp4(tmp_path / "in.mp4", boxes, args=args), tmp_path / name
    copy(source, output)
    result, frames, _ = read(output)
    info = result.info
    assert info.display.projection == Projection(pose_degrees=(90, 0, 0))
    assert info.display.stereo == stereo
    assert (info.size, info.pixel_aspect) == ((64, 48), 2)
    assert LightLevels.from_info(info).content_nits == (900, 300)
    assert side_data(output)["SPHERICAL"] == side_data(source)["SPHERICAL"]
    assert error(frames, pan()) < 4
    assert np.abs(sound(output)).max() > 0.4
    file = io.BytesIO(output.read_bytes())
    tracks = file.read(matroska_elements._seek_tracks(file))
    if name == "out.mkv":  # WebM has no checksums
        assert tracks[:6] == b"\xbf\x84" + zlib.crc32(tracks[6:]).to_bytes(4, "little")


@pytest.mark.parametrize("body_bytes", [0, 126, 127, 16382, 16383])
@pytest.mark.parametrize("spare_bytes", [0, 1, 2, 3, 9, 10, 200])
def test_a_padded_matroska_element_fills_its_room_exactly(body_bytes, spare_bytes):
    track_entry, void, body = 0xAE, 0xEC, b"x" * body_bytes
    room = len(matroska_elements._pack(track_entry, body)) + spare_bytes
    packed = matroska_elements._pack_padded(track_entry, body, room)
    element, *padding = matroska_elements._parse(packed)
    assert (len(packed), element.id, element.body) == (room, track_entry, body)
    assert [one.id for one in padding] == ([void] if spare_bytes > 1 else [])


LAYERED_HEVC = box(b"lhvC", bytes.fromhex("01f000fccf01 a70001 0003 4e0980"))  # of one empty SEI


def dolby_vision(profile: int, compatibility: int) -> bytes:
    record = bytes([1, 0, profile << 1, 0b1101, compatibility << 4]) + bytes(19)
    return box(b"dvvC" if profile > 7 else b"dvcC", record)


@pytest.mark.parametrize("through", [None, "between.mkv"])
def test_dolby_vision_5_is_refused(tmp_path, through):
    source = write_mp4(tmp_path / "in.mp4", dolby_vision(5, 0))
    with pytest.raises(InputError, match="Dolby Vision profile 5"):
        open_source(remux(source, tmp_path / through) if through else source)


def test_dolby_vision_5_is_known_by_its_frames_too():
    def metadata(rpu_profile: int, full_range: int) -> dict[str, bytes]:
        header = struct.pack("BH8B", 2, 18, rpu_profile, 0, 0, 0, 23, 1, full_range, 10)
        return {"DOVI_METADATA": struct.pack("N", 48).ljust(48, b"\0") + header}

    check_dolby_vision(Path("a.ts"), TrackHeader(), metadata(1, 0))
    with pytest.raises(InputError, match="profile 5"):
        check_dolby_vision(Path("a.ts"), TrackHeader(), metadata(0, 1))


@pytest.mark.parametrize(
    ("boxes", "name"),
    [
        (dolby_vision(8, 4), "Dolby Vision"),
        (LAYERED_HEVC, "MV-HEVC"),
    ],
    ids=["Dolby Vision 8.4", "MV-HEVC"],
)
def test_lost_layers_are_named(tmp_path, boxes, name):
    source = write_mp4(tmp_path / "in.mp4", boxes, args="-c:v libx265 -pix_fmt yuv420p")
    (note,) = copy(source, tmp_path / "out.mp4")
    assert name in note


def test_captions_are_named_even_in_a_second_clip(tmp_path):
    plain = ffmpeg(tmp_path / "plain.mp4", X264, pan())
    a53 = b"\xb5\x00\x31GA94\x03\x41\xff\xfc\x94\x2c\xff"
    source = remux(plain, tmp_path / "in.mp4", bytes([4, len(a53)]) + a53)
    notes = anytween.bridge(plain, source, duration="0.04s").save(tmp_path / "out.mp4").notes
    assert any("closed captions" in note for note in notes)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif"])
@pytest.mark.parametrize("camera", [False, True])
def test_exif_is_named_unless_it_is_only_the_orientation(tmp_path, suffix, camera):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "A maker"} if camera else {0x0112: 6})
    Image.fromarray(pan(1)[0]).save(tmp_path / f"in{suffix}", exif=exif)
    notes = copy(tmp_path / f"in{suffix}", tmp_path / "out")
    assert any("EXIF" in note for note in notes) == camera
    assert open_source(tmp_path / "out").info.size == (48, 64)


def test_geotiff_tags_in_a_folder_are_named(tmp_path):
    (tmp_path / "in").mkdir()
    for number, frame in enumerate(pan(2)):
        scale = 33550, "d", 3, (10.0, 10.0, 0.0)
        tifffile.imwrite(tmp_path / "in" / f"{number}.tif", frame, extratags=[scale])
    (note,) = copy(tmp_path / "in", tmp_path / "out.npy")
    assert "GeoTIFF" in note


def test_a_stack_s_lost_metadata_is_named(tmp_path):
    scale = 33550, "d", 3, (10.0, 10.0, 0.0)
    tifffile.imwrite(tmp_path / "geo.tif", pan(), extratags=[scale])
    assert "GeoTIFF" in copy(tmp_path / "geo.tif", tmp_path / "geo-out.npy")[0]
    metadata = {"axes": "TYX", "Labels": list("abcdef"), "LUTs": [np.zeros((3, 256), np.uint8)]}
    tifffile.imwrite(tmp_path / "in.tif", pan()[..., 0], imagej=True, metadata=metadata)
    (note,) = copy(tmp_path / "in.tif", tmp_path / "out.tif")
    assert "ImageJ's labels" in note
    assert "LUTs" in copy(tmp_path / "in.tif", tmp_path / "out.npy")[0]


@pytest.mark.parametrize("count", [1, 4])
def test_an_avif_keeps_its_alpha(tmp_path, count):
    arrays = with_alpha(pan(count))
    first, *rest = map(Image.fromarray, arrays)
    first.save(tmp_path / "in.avif", save_all=True, append_images=rest, duration=40, quality=100)
    assert copy(tmp_path / "in.avif", tmp_path / "out.png") == []
    result = colours(read(tmp_path / "out.png")[1], RGBA)
    assert np.array_equal(result[..., 3], arrays[..., 3])
    assert np.abs(result - arrays)[:, :, :32].mean() < 3
