"""YUV4MPEG2, FFmpeg's usual format for pipes: a line about the video, then bare frames."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Self

from anytween.errors import InputError
from anytween.frame import Format
from anytween.limits import HIGHEST_RATE, check_frame
from anytween.media.pixels import layout_of, planar_name

PIPE = Path("-")  # as an input it is standard input, and as an output standard output
MAGIC, MARK = b"YUV4MPEG2 ", b"FRAME"
LARGEST = 2**31 - 1  # of the numbers in a header
# FFmpeg's pixel formats, by their names in a header.
PIXELS = {
    **dict.fromkeys(("420mpeg2", "420jpeg", "420paldv", "420"), "yuv420p"),
    **{chroma: f"yuv{chroma}p" for chroma in ("411", "422", "444")},
    **{f"{c}p{n}": f"yuv{c}p{n}le" for c in ("420", "422", "444") for n in (9, 10, 12, 14, 16)},
    **{f"mono{n}": f"gray{n}le" for n in (9, 10, 12, 16)},
    "mono": "gray",
    "444alpha": "yuva444p",
}


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]
    format: Format
    rate: Fraction | None  # None if the stream does not say
    pixel_aspect: Fraction = Fraction(1)
    fields: str = "p"  # progressive, or the field that comes first: t or b

    @classmethod
    def parse(cls, line: bytes, source: str) -> Self:
        words = line.removeprefix(MAGIC).decode("latin-1").split()
        tags = {word[0]: word[1:] for word in words}
        extras = dict(word.partition("=")[::2] for word in words if word[0] == "X")

        def matched(tag: str, pattern: str, default: str = "") -> str:
            if not re.fullmatch(pattern, text := tags.get(tag, default)):
                fault = f"{tag + text[:20]!r} is not supported" if text else f"{tag} is missing"
                raise InputError(f"{source} has a y4m header in which {fault}")
            return text

        def ratio(tag: str) -> Fraction | None:
            above, below = map(int, matched(tag, "[0-9]{1,10}:[0-9]{1,10}", "0:0").split(":"))
            return Fraction(above, below) if above and below else None

        width, height = (int(matched(tag, "0*[1-9][0-9]{0,9}")) for tag in "WH")
        check_frame((width, height), source)
        form = layout_of(PIXELS[matched("C", "|".join(PIXELS), "420")])
        if (levels := extras.get("XCOLORRANGE")) in ("FULL", "LIMITED"):
            form = replace(form, full_range=levels == "FULL")
        rate, aspect = ratio("F"), ratio("A") or Fraction(1)
        if rate and max(rate, 1 / rate) > HIGHEST_RATE:
            raise InputError(f"{source} has a rate of {rate}, beyond {HIGHEST_RATE:,} either way")
        return cls(
            (width, height), form, rate, aspect, matched("I", "[ptb?]", "p").replace("?", "p")
        )

    def line(self) -> bytes:
        """8-bit 4:2:0 must name its chroma's place: it is JPEG's at full range, else video's."""
        form, pixels = self.format, planar_name(self.format)
        name = next(name for name in PIXELS if PIXELS[name] == pixels)
        words = (
            "W{} H{}".format(*self.size),
            f"F{_written(self.rate)} I{self.fields} A{_written(self.pixel_aspect)}",
            f"C{'420jpeg' if pixels == 'yuv420p' and form.full_range else name}",
            f"XCOLORRANGE={'FULL' if form.full_range else 'LIMITED'}\n",
        )
        return MAGIC + " ".join(words).encode()

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each plane's height and width."""
        (width, height), (across, down) = self.size, self.format.subsampling
        chroma = [(-(-height // down), -(-width // across))] * 2 * (self.format.colour == "yuv")
        return [(height, width), *chroma] + [(height, width)] * self.format.alpha


def _written(ratio: Fraction | None) -> str:
    if ratio is None:
        return "0:0"
    if max(ratio.as_integer_ratio()) > LARGEST:
        ratio = ratio.limit_denominator(max(1, LARGEST // (int(ratio) + 1)))
    return "{}:{}".format(*ratio.as_integer_ratio())
