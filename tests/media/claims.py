"""Small files whose headers claim far more than they hold."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image


def _encode(kind: str, frames: int = 1, **options) -> bytearray:
    first, *rest = (Image.new("RGB", (16, 16), (90 * n, 0, 0)) for n in range(frames))
    more = {"save_all": True, "append_images": rest} if rest else {}
    first.save(stored := io.BytesIO(), kind, **more, **options)
    return bytearray(stored.getvalue())


def _patch_chunk(data: bytearray, name: bytes, start: int, new: bytes) -> None:
    at = data.index(name)
    end = at + 4 + int.from_bytes(data[at - 4 : at])
    data[at + 4 + start : at + 4 + start + len(new)] = new
    data[end : end + 4] = zlib.crc32(data[at:end]).to_bytes(4)


def png(side: int, frames: int = 1) -> bytes:
    _patch_chunk(data := _encode("png", frames), b"IHDR", 0, struct.pack(">2I", side, side))
    if frames > 1:
        _patch_chunk(data, b"fcTL", 4, struct.pack(">2I", side, side))
    return data


def apng(side: int) -> bytes:
    return png(side, 2)


def gif(side: int) -> bytes:
    data = _encode("gif", 2)
    data[6:10] = struct.pack("<2H", side, side)
    return data


def webp(side: int) -> bytes:
    data = _encode("webp", 2)
    data[24:30] = 2 * (side - 1).to_bytes(3, "little")
    return data


def jpg(side: int) -> bytes:
    at = (data := _encode("jpeg")).index(b"\xff\xc0")
    data[at + 5 : at + 9] = struct.pack(">2H", side, side)
    return data


def tga(side: int) -> bytes:
    data = _encode("tga", compression="tga_rle")
    data[12:16] = struct.pack("<2H", side, side)
    return data


def tif(side: int, description: str | None = None) -> bytes:
    options = {"description": description} if description else {"compression": "zlib"}
    tifffile.imwrite(stored := io.BytesIO(), np.zeros((16, 16), "u1"), metadata=None, **options)
    stored.seek(0)
    with tifffile.TiffFile(stored) as file:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages.first.tags[name].overwrite(side)
    return stored.getvalue()


def imagej(count: int) -> bytes:
    return tif(16, f"ImageJ=1.11a\nimages={count}\nframes={count}\n")


def shaped(count: int) -> bytes:
    return tif(16, f'{{"shape": [{count}, 16, 16]}}')


def ome(count: int) -> bytes:
    (xml := tifffile.OmeXml()).addimage("u1", (1, 16, 16), (1, 1, 1, 16, 16, 1), axes="TYX")
    return tif(16, xml.tostring(declaration=True).replace('SizeT="1"', f'SizeT="{count}"'))


def npy(side: int, count: int = 2) -> bytes:
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, side, side)}
    np.lib.format.write_array_header_1_0(stored := io.BytesIO(), header)
    return stored.getvalue() + bytes(512)


def y4m(side: int) -> bytes:
    return f"YUV4MPEG2 W{side} H{side} F25:1 Ip A1:1 C420\nFRAME\n".encode() + bytes(512)


def written(folder: Path, make, *claim: int) -> Path:
    (path := folder / f"claim.{make.__name__}").write_bytes(make(*claim))
    return path
