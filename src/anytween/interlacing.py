"""The terms of interlaced video that readers and analysis share.

A *field* is every second row of a frame. The top field has the even rows, counted from 0.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from anytween.timeline import TimedFrame

PULLDOWN_FIELD_RATE = Fraction(60000, 1001)  # NTSC's; a film frame lasts two or three such fields

FieldOrder = Literal["tff", "bff"]  # top or bottom field first
# A frame as it is stored, and its field order if it is flagged as interlaced.
StoredFrame = tuple[TimedFrame, FieldOrder | None]


@dataclass(frozen=True)
class FieldPlan:
    """How to get a stored frame's pictures.

    Attributes:
        action: "keep" it whole; "match" its first field with the second of the frame before;
            "split" it into two moments; or take its "first" field alone, which has no partner.
        order: Which field is the first.
    """

    action: Literal["keep", "match", "split", "first"]
    order: FieldOrder = "tff"
