"""The options of engines and of saving, each declared once for every front end.

`EngineOptions` and `SaveOptions` are built and checked in the public function that the user calls,
and travel unchanged to the engine or the writer. The `Option` beside each field tells the command
line and the studio how to present it.
"""

import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from inspect import signature
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias, TypedDict, get_args

from anytween.axes import parse_axes
from anytween.errors import OptionError, format_option
from anytween.limits import MAX_INPUT_FRAMES, MAX_SEED, check_integer
from anytween.timeline import VideoInfo

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "str | torch.device"
Quality = Literal["fast", "balanced", "best"]
SeamMode = Literal["auto", "morph", "wipe", "dissolve"]
SAMPLER_NAMES = (
    *("clean", "fast", "cpag", "fifo", "fifo-reversed", "trf", "vibid"),
    *("cpag-unmixed", "naive"),  # the paper's ablations
)
AUTO_MODEL = "auto"  # no model was named
NO_FILL = "none"  # as `nodata`: every number is a value
_DEVICE_PATTERN = r"auto|(cpu|mps|cuda)(:(0|[1-9][0-9]{0,2}))?"


@dataclass(frozen=True)
class Option:
    """How the command line and the studio present one keyword argument."""

    help: str  # its sentence in --help
    metavar: str | None = None  # the value's placeholder in --help; None for an on/off flag
    type: Any = str  # what the command line parses the value as; a Literal lists the choices
    label: str = ""  # its control's label in the studio, which offers only options that have one
    hint: str = ""  # the placeholder in that control, while it is empty
    engine: str = ""  # the only engine that takes it; the others refuse any value but the default


DeclaredOptions = dict[str, tuple[Option, Any]]  # by keyword: its `Option` and its default


def pair_with_defaults(
    function: Callable[..., Any], options: Mapping[str, Option]
) -> DeclaredOptions:
    """Pair the options of some of a function's keywords with the defaults in its signature."""
    parameters = signature(function).parameters
    return {name: (option, parameters[name].default) for name, option in options.items()}


@dataclass(frozen=True)
class OptionGroup:
    """A frozen set of options, whose fields are annotated with an `Option` each."""

    @classmethod
    def list_options(cls) -> DeclaredOptions:
        """Map each keyword that users can pass to its `Option` and its default."""
        return {
            field.name: (option, field.default)
            for field in fields(cls)
            for option in getattr(field.type, "__metadata__", ())
        }

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Build the options from a caller's keywords. Raise OptionError for an unknown one."""
        known = cls.list_options()
        for keyword in keywords:
            if keyword in INPUT_OPTIONS and keyword not in known:
                raise OptionError(f"`{keyword}` describes the input; give it to anytween.open")
            if keyword not in known:
                guesses = get_close_matches(keyword, known, n=1)
                advice = f"; did you mean `{guesses[0]}`?" if guesses else ""
                raise OptionError(f"there is no option `{keyword}` here{advice}")
        return cls(**keywords)


@dataclass(frozen=True)
class EngineOptions(OptionGroup):
    """Which model makes the frames, where it runs, and with what settings."""

    model: Annotated[
        str | Path,
        Option(
            "A bundled name, a folder or a Hugging Face id. auto is default, or footage for a long"
            " loop, extension or repair that it suits better.",
            "MODEL",
            label="Model",
        ),
    ] = AUTO_MODEL
    quality: Annotated[
        Quality,
        Option(
            "fast, balanced or best: a motion model's speed against its picture.",
            "LEVEL",
            Quality,
            label="Quality",
            engine="motion",
        ),
    ] = "balanced"
    device: Annotated[Device, Option("auto, cpu, cuda, cuda:N or mps.", "NAME", label="Device")] = (
        "auto"
    )
    seed: Annotated[int, Option("For whatever is random.", "N", int, label="Seed")] = 0
    prompt: Annotated[
        str | None,
        Option(
            "What a diffusion model is to show.",
            "TEXT",
            label="Prompt",
            hint="for a diffusion model",
            engine="diffusion",
        ),
    ] = None
    negative_prompt: Annotated[
        str | None,
        Option(
            "What it is not to show. By default, the faults that its authors list.",
            "TEXT",
            label="Negative prompt",
            engine="diffusion",
        ),
    ] = None
    sampler: Annotated[
        str | None,
        Option(
            f"For diffusion: {', '.join(SAMPLER_NAMES)}. The last two are ablations. By default,"
            " the best that the model supports.",
            "NAME",
            label="Sampler",
            engine="diffusion",
        ),
    ] = None
    size: tuple[int, int] | None = None  # of frames made with no context; `generate` sets it
    source: VideoInfo | None = None  # of the frames that a job gives it; set as the job starts
    seam: SeamMode = "auto"  # the jobs that take `seam` set it

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | PathLike):
            raise OptionError(f"{format_option('model')} takes a name or a path")
        if self.quality not in get_args(Quality):
            choices = ", ".join(get_args(Quality))
            raise OptionError(f"unknown quality {self.quality!r}; use {choices}")
        if not re.fullmatch(_DEVICE_PATTERN, str(self.device)):
            raise OptionError(f"unknown device {self.device!r}; use auto, cpu, cuda, cuda:N or mps")
        check_integer(self.seed, "seed", 0, MAX_SEED)
        for name in "prompt", "negative_prompt":
            if not isinstance(getattr(self, name), str | None):
                raise OptionError(f"{format_option(name)} takes text")
        if self.sampler not in (None, *SAMPLER_NAMES):
            choices = ", ".join(SAMPLER_NAMES)
            raise OptionError(f"unknown sampler {self.sampler!r}; use one of: {choices}")


class EngineKeywords(TypedDict, total=False):
    """The fields of `EngineOptions` as keyword arguments, for type checkers."""

    model: str | Path
    quality: Quality
    device: Device
    seed: int
    prompt: str | None
    negative_prompt: str | None
    sampler: str | None


@dataclass(frozen=True)
class SaveOptions(OptionGroup):
    """How an output is written. By default it plays everywhere and looks lossless."""

    lossless: Annotated[bool, Option("Store every value exactly.", label="Lossless")] = False
    codec: Annotated[
        str | None,
        Option(
            "Such as h264, hevc, av1, vp9, ffv1, prores-hq, dnxhr-sq, hevc_nvenc, exr-half or"
            " dpx-12.",
            "NAME",
            label="Codec",
            hint="h264, prores-hq",
        ),
    ] = None
    crf: Annotated[
        float | None,
        Option(
            "Lower is better and larger; 18 for h264.", "N", float, label="CRF", hint="18 for h264"
        ),
    ] = None
    first_frame: Annotated[
        int | None,
        Option(
            "The first image's number, such as 1001. By default, in shot.%04d.exr, the input's.",
            "N",
            int,
        ),
    ] = None
    overwrite: Annotated[bool, Option("Replace an existing output.")] = False
    report: Annotated[
        str | Path | None,
        Option("List frames as real, made or held, with confidence, in CSV or JSON.", "FILE", Path),
    ] = None

    def __post_init__(self) -> None:
        lossless, crf = format_option("lossless"), format_option("crf")
        if self.crf is not None and not (isinstance(self.crf, Real) and 0 <= self.crf < 1000):
            raise OptionError(f"{crf} must be from 0 to the codec's largest, such as 51 for h264")
        if self.lossless and self.crf is not None:
            raise OptionError(f"{lossless} and {crf} contradict each other; give one of them")
        if not isinstance(self.codec, str | None):
            raise OptionError(f"{format_option('codec')} takes a name, such as h264")
        if self.first_frame is not None:
            check_integer(self.first_frame, "first_frame", 0, MAX_INPUT_FRAMES)
        if not isinstance(self.report, str | PathLike | None):
            raise OptionError(f"{format_option('report')} takes the path of a file")


class SaveKeywords(TypedDict, total=False):
    """The fields of `SaveOptions` as keyword arguments, for type checkers."""

    lossless: bool
    codec: str | None
    crf: float | None
    first_frame: int | None
    overwrite: bool
    report: str | Path | None


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    """What the user says of an array, a stack or a dataset, beyond what it says of itself."""

    axes: Annotated[
        str | None,
        Option("A stack's axes, in order: TZCYX. C is separate channels, and S is RGB.", "NAMES"),
    ] = None
    nodata: Annotated[
        float | str | None,
        Option("The stored number that means no data: -9999, nan, or none.", "VALUE"),
    ] = None
    variable: Annotated[str | None, Option("Which variable of NetCDF or Zarr.", "NAME")] = None
    labels: Annotated[bool, Option("The values name objects or classes: never mix them.")] = False

    def __post_init__(self) -> None:
        if self.axes is not None:
            object.__setattr__(self, "axes", parse_axes(self.axes))
        if self.nodata is not None and self.nodata != NO_FILL:
            try:
                is_exact = isinstance(self.nodata, Integral) or str(self.nodata).isdecimal()
                object.__setattr__(self, "nodata", (int if is_exact else float)(self.nodata))
            except (TypeError, ValueError) as error:
                expected = f"a number, nan or {NO_FILL}, not {reprlib.repr(self.nodata)}"
                raise OptionError(f"{format_option('nodata')} takes {expected}") from error
        if not isinstance(self.variable, str | None):
            raise OptionError(f"{format_option('variable')} takes a name")

    def list_given(self) -> dict[str, Any]:
        """Return the options that are not at their defaults, by keyword."""
        defaults = {name: default for name, (_, default) in self.list_options().items()}
        return {name: value for name, value in vars(self).items() if value is not defaults[name]}


# The options of `anytween.open`, which the command line has too.
INPUT_OPTIONS = {
    "size": Option(
        "Resize the input first: 640x360, or to keep its shape 640 (the width), -1x360 (the height)"
        " or 360p (the shorter side).",
        "SIZE",
        label="Size",
        hint="640 or 640x360",
    ),
    "times": Option("Each input frame's time: numbers or dates, one a line.", "FILE", Path),
    "input_fps": Option("The input's true frame rate, in place of its own.", "RATE"),
    **{keyword: option for keyword, (option, _) in ReadOptions.list_options().items()},
}

# The arguments of `Clip.trim`, which the command line has on every job of one input.
PART_OPTIONS = {
    "start": Option(
        "Take only the part from here: 1.5s, 90f or 1:02:03.5.",
        "TIME",
        label="From",
        hint="the start",
    ),
    "end": Option("And up to here, which is not included.", "TIME", label="To", hint="the end"),
}

SAMPLES_OPTION = Option(
    "Write this many different results (footage, and other stochastic models).",
    "N",
    int,
    label="Samples",
)
