"""`JobChain`, the half of a `Clip` that holds its jobs, and runs them to save or read the result.

Adding a job gives a new chain, whose `build` function wraps the last one's. Saving calls `build`,
which gives a stream of frames, and encodes that stream once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from anytween import media
from anytween.analysis.faults import RepeatsMode
from anytween.api import in_memory, parse
from anytween.api.input_guard import (
    OpenedInput,
    check_unchanged,
    guard_inputs,
)
from anytween.api.run_context import RunContext, parse_engine_options
from anytween.api.save import (
    Output,
    Result,
    choose_default_path,
    save_sample,
)
from anytween.errors import OptionError, as_memory_error
from anytween.jobs.cadence import describe_cadence
from anytween.jobs.part import read_with_context
from anytween.jobs.repair import inspect
from anytween.jobs.runner import EngineRunner
from anytween.jobs.stream import VideoStream
from anytween.options import (
    AUTO_MODEL,
    EngineKeywords,
    EngineOptions,
    SaveKeywords,
    SaveOptions,
    SeamMode,
)
from anytween.progress import Progress, Reporter, pass_progress_errors

if TYPE_CHECKING:
    from anytween.api.time_file import TimeFile


@dataclass(frozen=True, repr=False)
class JobChain:
    """Footage and the jobs to run on it, with the ways to get the result."""

    sources: tuple[media.Source, ...]
    times: "TimeFile | None"
    build: Callable[[RunContext], VideoStream]
    job_names: tuple[str, ...] = ()  # a word for each job, for the output's name
    samples: int = 1  # different results to write
    settings: tuple[object, ...] = ()  # each job's arguments, which a batch's digest hashes
    engines: tuple[EngineOptions, ...] = ()
    rereads: bool = False  # some job reads the input more than once
    opened: tuple[OpenedInput, ...] = ()  # each source and then any time file, as `open` found them
    masks: tuple[OpenedInput, ...] = ()

    def __repr__(self) -> str:
        return in_memory.describe(self)

    def __iter__(self) -> Iterator[Any]:
        return in_memory.iter_frames(self)

    def _repr_html_(self) -> str:
        return in_memory.render_player(self)

    @property
    def name_suffix(self) -> str:
        """The jobs as part of the default output's name, such as "repaired-60fps"."""
        return "-".join(self.job_names or ["copy"]).replace(".", "_")

    @property
    def inputs(self) -> list[Path]:
        """The files and folders that it reads."""
        files = *self.sources, self.times, *self.masks
        return [f.path for f in files if f and f.path != media.PIPE]

    @property
    def _is_animation(self) -> bool:
        """Whether the frames' times are an animation's delays, which its author chose."""
        containers = {source.facts.get("container") for source in self.sources}
        return not self.times and bool(containers & {"gif", "apng", "webp"})

    @pass_progress_errors
    @as_memory_error()
    def inspect(self, progress: Progress | None = None) -> dict[str, Any]:
        """Read the clip, and describe its format and its faults.

        Args:
            progress: Called with a stage's name, its frames done and its total.

        Returns:
            What `anytween inspect --json` prints: the input's size, rate, colour and tracks, and
            the lists "cuts" (each shot's first frame), "stalls" (frames that repeat the last),
            "dropped" ({"after", "count"}), "damaged" ({"frame", "kind"}) and "notes".

        Raises:
            InputError: The input cannot be read, or has changed since it was opened.
            AnytweenError: Any error of the jobs in the chain, as for `save`.

        Example:
            >>> anytween.open("in.mp4").inspect()["stalls"]
            [5, 11, 12]
        """
        run = RunContext(Reporter(progress), rereads=self.rereads)
        with guard_inputs(self.opened):
            stream = self.build(run)
            padded = VideoStream(stream.info, partial(read_with_context, stream), [])
            frames = padded.iter_with_progress("Inspecting", run.reporter.progress)
            faults = inspect(frames, stream.info, run.reporter.note, self._is_animation, stream.end)
            cadence = describe_cadence(self.sources[0]) if self.sources else {}
        check_unchanged(self.opened)
        facts = {}
        if self.sources:
            facts = self.sources[0].describe() | cadence
            if self.sources[0].original is None:
                facts["path"] = str(self.opened[0].display_path)
        if stream.info.has_timestamps:  # which times, a given rate or a job may have changed
            facts |= {"rate": str(stream.info.rate), "steady": stream.info.constant_rate}
        return {**facts, **vars(faults), "notes": list(run.reporter.notes)}

    @pass_progress_errors
    def to_array(self, progress: Progress | None = None) -> Any:
        """Run the jobs, and return the frames in memory.

        Args:
            progress: As for `save`.

        Returns:
            The kind of thing that was opened, with its axes and type: an array, a masked array, a
            tensor, or for a dataset a DataArray with the new times. Other files give an array,
            which for video is (N, H, W, 3) RGB. Several samples lie along a new first axis.

        Raises:
            AnytweenError: Any error of the jobs in the chain, as for `save`.

        Example:
            >>> smooth = anytween.open(np.load("radar.npy")).retime("2x").to_array()
        """
        return in_memory.gather(self, progress)

    def save(
        self,
        path: str | Path | None = None,
        *,
        progress: Progress | None = None,
        divide: bool = False,
        **options: Unpack[SaveKeywords],
    ) -> Result:
        """Run the jobs, and write the result.

        The output appears only once it is complete, so a failure leaves no partial file. If the
        last job is a long `retime` of a file and it is stopped, the same call goes on with it.

        Args:
            path: The output, whose suffix chooses the format. With no suffix it is a folder of
                images, and shot.%04d.exr is a sequence. By default it goes beside the input, named
                for the jobs.
            progress: Called with a stage's name, its frames done and its total. With a total of -1,
                the name is a sentence to show before a long wait.
            divide: Under torchrun, every process makes this same call, and each makes a share of a
                `retime`. All get the result.
            **options: `overwrite` replaces an existing output. `lossless` stores every value
                exactly. `codec` ("hevc", "prores", ...) and `crf` choose the encoder and its
                quality. `report` is a CSV or JSON file that lists each frame as real, made or held,
                with the confidence of each made one. `first_frame` numbers a sequence's first file.

        Returns:
            What was written, with any notes for the user.

        Raises:
            OptionError: A keyword or its value is wrong, or the clip has several samples.
            InputError: The input does not suit a job, or has changed since it was opened.
            OutputError: The output exists already, or cannot be written there or in that format.
            ModelError: A model cannot be loaded, or cannot make these frames.
            OutOfMemoryError: The machine or its GPU has too little memory.

        Example:
            >>> result = anytween.open("in.mp4").retime("2x").save("out.mkv", lossless=True)
            >>> print(result.frames, result.made, result.notes)
        """
        if self.samples > 1:
            raise OptionError(f"this clip has {self.samples} samples; write them with save_all()")
        return self.save_all(path, progress=progress, divide=divide, **options)[0]

    @pass_progress_errors
    @as_memory_error()
    def save_all(
        self,
        path: str | Path | None = None,
        *,
        progress: Progress | None = None,
        divide: bool = False,
        **options: Unpack[SaveKeywords],
    ) -> list[Result]:
        """Run the jobs once for each sample, and write each result.

        Args:
            path: As for `save`. With several samples, out.mp4 becomes out-sample1.mp4 and so on.
            progress: As for `save`.
            divide: As for `save`.
            **options: As for `save`.

        Returns:
            What was written for each sample.

        Raises:
            AnytweenError: Any of the errors of `save`.

        Example:
            >>> clip = anytween.open("digits.npy").extend("10f", samples=4, model="digits")
            >>> paths = [result.path for result in clip.save_all("future.npy")]
        """
        save_options = SaveOptions.from_keywords(options)
        path = choose_default_path(self, save_options=save_options) if path is None else Path(path)
        output = Output(path, save_options)
        outputs = [output.for_sample(sample, self.samples) for sample in range(self.samples)]
        with guard_inputs(self.opened):
            for each in outputs:
                each.check(self.inputs)
        return [save_sample(self, each, n, progress, divide) for n, each in enumerate(outputs)]

    def _add_job(
        self,
        name: str,
        job: Callable[[VideoStream, EngineRunner], VideoStream],
        engine: EngineKeywords,
        settings: object,
        chooses: bool = False,
        seam: SeamMode = "auto",
        moments: RepeatsMode | None = None,
    ) -> Self:
        """Return the clip with one more job. `name` goes into the default output's name.

        `chooses` is whether the job may choose a model, if none is named. `moments` is as in
        `RunContext`.
        """
        parse.check_choice(seam, "seam", SeamMode)
        options = replace(parse_engine_options(engine), seam=seam)
        if chooses and options.model == AUTO_MODEL:  # a batch must tell that from the default model
            settings = settings, AUTO_MODEL

        def build(run: RunContext) -> VideoStream:
            stream = self.build(replace(run, moments=moments))
            return job(stream, run.create_runner(options, stream.info, self.sources))

        return replace(
            self,
            build=build,
            job_names=(*self.job_names, name),
            settings=(*self.settings, settings),
            engines=(*self.engines, options),
        )
