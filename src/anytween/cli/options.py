"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from anytween.engines import contract

_OUTPUT, _INPUT, _MODEL = "Output", "Input", "Model"

Inputs = Annotated[
    list[Path],
    Argument(
        metavar="IN...",
        help="Videos, animations, folders of images or stacks; - is y4m on standard input.",
        readable=False,  # or one such file would stop a whole batch
    ),
]
Size = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="Resize the input first: 640x360, or to keep its shape 640 (the width), "
        "-1x360 (the height) or 360p (the shorter side).",
        rich_help_panel=_INPUT,
    ),
]
Times = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Each input frame's time: numbers or ISO dates, one a line.",
        rich_help_panel=_INPUT,
    ),
]
Output = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="PATH",
        help="Its suffix chooses the format; with none it is a folder of images, and - is y4m on"
        " standard output. For several inputs, their folder. By default, beside the input.",
        rich_help_panel=_OUTPUT,
    ),
]
Batch = Annotated[
    bool,
    Option("--batch", help="Treat even one input as one of several.", rich_help_panel=_OUTPUT),
]
Format = Annotated[
    str | None,
    Option(
        metavar="SUFFIX",
        help="Write every input as gif, mp4 and so on, or as a folder. It implies --batch.",
        rich_help_panel=_OUTPUT,
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an existing output.", rich_help_panel=_OUTPUT)
]
Lossless = Annotated[
    bool, Option("--lossless", help="Store every value exactly.", rich_help_panel=_OUTPUT)
]
Codec = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Such as h264, hevc, av1, vp9, prores or ffv1.",
        rich_help_panel=_OUTPUT,
    ),
]
Crf = Annotated[
    float | None,
    Option(metavar="N", help="Lower is better and larger; 18 for h264.", rich_help_panel=_OUTPUT),
]
Report = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="List each output frame as real or made, in CSV or JSON.",
        rich_help_panel=_OUTPUT,
    ),
]
Model = Annotated[
    str,
    Option(
        metavar="MODEL",
        help="A bundled name, a folder or a Hugging Face id.",
        rich_help_panel=_MODEL,
    ),
]
Quality = Annotated[
    contract.Quality,
    Option(
        metavar="LEVEL",
        help="fast, balanced or best: a motion model's speed against its picture.",
        rich_help_panel=_MODEL,
    ),
]
Device = Annotated[
    str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.", rich_help_panel=_MODEL)
]
Seed = Annotated[int, Option(metavar="N", help="For whatever is random.", rich_help_panel=_MODEL)]
Prompt = Annotated[
    str | None,
    Option(metavar="TEXT", help="What a diffusion model is to show.", rich_help_panel=_MODEL),
]
Sampler = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="For diffusion: clean, fast, cpag, fifo, fifo-reversed, trf, vibid, or the ablations"
        " cpag-unmixed and naive. By default, the best that the model supports.",
        rich_help_panel=_MODEL,
    ),
]
