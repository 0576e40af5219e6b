"""`batch`: runs one job on many inputs, and on a rerun skips those that are finished.

The main process plans what to do with each input, and the tasks are then divided among the
processes. `batch_records.py` keeps the records by which a rerun knows its own outputs.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn, Unpack

from anytween import media
from anytween.api import batch_records as records
from anytween.api.batch_records import RecordFile, casefold_name
from anytween.api.clip import Clip
from anytween.api.create import open
from anytween.api.digests import describe_engine, make_digest, make_stamp
from anytween.api.input_guard import ResolvedPath, restore_names
from anytween.api.parse import NumberLike, SizeLike, as_paths, parse_rate, parse_size
from anytween.api.run_context import RunContext
from anytween.api.save import Output, Result, get_parent_folder, make_output_name, save_sample
from anytween.api.time_file import read_times
from anytween.conversion import Side
from anytween.distributed import ProcessGroup
from anytween.engines import loading
from anytween.errors import AnytweenError, OptionError, OutputError, format_option
from anytween.files import as_output_error, get_suffix, list_real_paths
from anytween.options import ReadOptions, SaveKeywords, SaveOptions
from anytween.patterns import find_pattern
from anytween.progress import TOTAL_WARNING, Progress, Reporter, pass_progress_errors

# The values of `Outcome.skipped`.
SKIP_FINISHED = "finished already"
SKIP_DUPLICATE = "given twice"
SKIP_OUTPUT = "an output of this batch"


@dataclass(frozen=True)
class Outcome:
    """What became of one input of a batch: it was done, was skipped, or failed.

    Attributes:
        source: The input's path, as it was given.
        results: A `Result` for each sample that was written, in this run or an earlier one. It is
            empty if the input failed, was given twice or is itself an output.
        error: Why the input failed, or None.
        skipped: Why there was nothing to do, or None: "finished already", "given twice" or
            "an output of this batch".
    """

    source: Path
    results: list[Result] = field(default_factory=list)
    error: AnytweenError | None = None
    skipped: str | None = None


@pass_progress_errors
def batch(
    inputs: Sequence[str | Path],
    job: Callable[[Clip], Clip],
    output: str | Path | None = None,
    *,
    format: str | None = None,
    size: SizeLike | None = None,
    times: str | Path | None = None,
    axes: str | None = None,
    fps: NumberLike | None = None,
    nodata: float | str | None = None,
    variable: str | None = None,
    labels: bool = False,
    progress: Progress | None = None,
    finished: Callable[[Outcome], None] = lambda outcome: None,
    **options: Unpack[SaveKeywords],
) -> list[Outcome]:
    """Run one job on each of many inputs, loading the model once.

    A bad input does not stop the others. Running the same batch again skips the inputs that are
    finished, and redoes those whose file or settings have changed. Under torchrun every process
    must call this; each does a share, and all return every outcome.

    Args:
        inputs: The files, folders of images, and patterns such as "shot.%04d.exr".
        job: Takes a clip and returns it with jobs chained on. It must not save or inspect it.
        output: The folder for the results, which is made if need be. By default each goes beside
            its input.
        format: A suffix for every output, such as "gif"; "folder" for images; or for a
            sequence "exr", "dpx" or a pattern such as "%04d.png". By default each keeps its
            input's format.
        size: Resizes each input first, as in `open`.
        times: A file with each frame's time, as in `open`. It applies to every input.
        axes: The axes of every input, as in `open`.
        fps: Their true frame rate, as in `open`.
        nodata: Their fill value, as in `open`.
        variable: Their variable, as in `open`.
        labels: Their values are labels, as in `open`.
        progress: Called with a stage's name, its frames done and its total, as in `Clip.save`.
            The name starts with that of the input.
        finished: Called with each `Outcome` as soon as it is known.
        **options: `lossless`, `codec`, `crf`, `first_frame` and `overwrite`, as in `Clip.save`.
            With `overwrite`, finished inputs are done again.

    Returns:
        An `Outcome` for each input, in order. An input's own failure is there, and is not raised.

    Raises:
        OptionError: An option of the batch or of its job is wrong, or a path is "-".
        InputError: The time file cannot be read.
        OutputError: The folder `output` cannot be made.
        ModelError: The model cannot be loaded.

    Example:
        >>> outcomes = anytween.batch(["a.mp4", "b.mov"], lambda clip: clip.retime(fps=60), "out")
        >>> [outcome.source for outcome in outcomes if outcome.error]
        []
    """
    paths = as_paths(inputs)
    folder = None if output is None else Path(output)
    with ProcessGroup() as group:
        if media.PIPE in (*paths, folder):
            raise OptionError("a batch takes files and writes files; - is for a single clip")
        reading = ReadOptions(axes, nodata, variable, labels).list_given()
        if fps is not None:
            reading["fps"] = parse_rate(fps, "input_fps").value
        run = _BatchRun(paths, job, folder, format, size, times, reading, options)
        plan = list(enumerate(group.all_gather(run.plan() if group.is_main else [])))
        tasks = [(index, item) for index, item in plan if isinstance(item, _BatchTask)]
        outcomes = {i: run.restore_paths(i, item) for i, item in plan if isinstance(item, Outcome)}
        if group.is_main:
            for outcome in outcomes.values():
                finished(outcome)
        own_tasks, done, warned = tasks[group.rank :: group.world_size], [], set[str]()
        if own_tasks:
            for engine in run.template.engines:  # so that no input is blamed for a bad model
                loading.load_engine(engine, Reporter(_label_progress(progress, "", warned)))
        for count, (index, task) in enumerate(own_tasks, 1):
            label = f"{task.source.name} ({count} of {len(own_tasks)}): "
            outcome = run.run_task(task, _label_progress(progress, label, warned))
            outcome = run.restore_paths(index, outcome)
            done.append((index, outcome))
            finished(outcome)
        outcomes |= group.all_gather(done)
    return [outcomes[index] for index in range(len(plan))]


@dataclass(frozen=True)
class _BatchTask:
    """An input that is still to be done, and the stem of its output's name."""

    source: Path
    stem: str


class _BatchRun:
    """One call of `batch`. It works on absolute paths, as a callback may change the directory."""

    def __init__(
        self,
        paths: Sequence[Path],
        job: Callable[[Clip], Clip],
        folder: Path | None,
        format: str | None,
        size: SizeLike | None,
        times: str | Path | None,
        reading: dict[str, Any],
        keywords: SaveKeywords,
    ):
        self.size = None if size is None else parse_size(size)
        self.suffix = None if format is None else _parse_format(format)
        # The job on no footage, which tells its settings before any file is opened.
        template = job(Clip((), None if times is None else read_times(Path(times)), _refuse_to_run))
        options = SaveOptions.from_keywords(keywords)
        if options.report:
            report = format_option("report")
            raise OptionError(f"{report} names one file, so it cannot be used in a batch")
        self.job, self.template, self.options, self.reading = job, template, options, reading
        self.inputs = [ResolvedPath(path) for path in paths]
        self.folder = None if folder is None else ResolvedPath(folder)
        self.times = None if times is None else ResolvedPath(times)
        crf = None if options.crf is None else float(options.crf)
        # Records hold this digest, so a change to the list makes every finished batch run again.
        settings: list[object] = [template.settings, self.suffix, self.size, options.lossless]
        settings += [options.codec, crf, *map(describe_engine, template.engines)]
        settings += [(os.path.realpath(p), make_stamp(p, strict=True)) for p in template.inputs]
        settings += reading.items()
        if options.first_frame is not None:
            settings.append(("first_frame", int(options.first_frame)))
        self._settings_digest = make_digest(settings)

    def plan(self) -> list[_BatchTask | Outcome]:
        """Make the output folder, and return each input's task, or its outcome if it is skipped."""
        if self.folder:
            _make_folder(self.folder.display_path)
        paths = [source.path for source in self.inputs]
        outputs = {os.path.realpath(self.folder.path)} if self.folder else set()
        earlier_stems = {}
        for path in paths:
            file, origin = self._find_records(path), self._compute_origin(path)
            # A run in another format may have chosen another stem. This one's sorts last, and wins.
            for record in sorted(file.read_intact().values(), key=lambda r: r.origin == origin):
                outputs.add(os.path.realpath(file.folder / record.name))
                earlier_stems[path] = record.stem
        first_index: dict[str, int] = {}
        for index, path in enumerate(paths):
            first_index.setdefault(os.path.realpath(path), index)
        by_folder = defaultdict(list)
        for path in (paths[index] for real, index in first_index.items() if real not in outputs):
            by_folder[os.path.realpath(self._find_records(path).folder)].append(path)
        stems: dict[Path, str] = {}
        for sources in by_folder.values():
            stems |= records.choose_stems(sources, earlier_stems, self.suffix is not None)
        plan: list[_BatchTask | Outcome] = []
        for index, path in enumerate(paths):
            if first_index[os.path.realpath(path)] != index:
                plan.append(Outcome(path, skipped=SKIP_DUPLICATE))
            elif path not in stems:
                plan.append(Outcome(path, skipped=SKIP_OUTPUT))
            else:
                task = _BatchTask(path, stems[path])
                plan.append(self._find_finished(task) or task)
        return plan

    def run_task(self, task: _BatchTask, progress: Progress | None) -> Outcome:
        """Run one task, and return any failure as its outcome."""
        try:
            return Outcome(task.source, self._save_samples(task, progress))
        except Exception as error:  # a decoder may fail on a damaged file in any way
            if isinstance(error.__context__, KeyboardInterrupt):
                raise error.__context__ from None
            # A new error, since the old one's traceback would keep this clip's frames in memory.
            if isinstance(error, AnytweenError):
                return Outcome(task.source, error=type(error)(str(error)))
            message = f"{type(error).__name__}: {error}".partition("\n")[0]
            return Outcome(task.source, error=AnytweenError(message))

    def restore_paths(self, index: int, outcome: Outcome) -> Outcome:
        """Respell the paths in an input's outcome, and in its messages, as the caller gave them."""
        source = self.inputs[index]
        folder = self.folder or ResolvedPath(
            get_parent_folder(source.display_path), get_parent_folder(source.path)
        )
        # An error may name any other input too, as the one that an output would replace.
        locations = [folder, *(self.inputs if outcome.error else [source])]
        locations += [self.times] if self.times else []
        results = []
        for result in outcome.results:
            path = folder.display_path / result.path.name
            notes = [restore_names(note, locations) for note in result.notes]
            results.append(replace(result, path=path, notes=notes))
        error = outcome.error and type(outcome.error)(restore_names(str(outcome.error), locations))
        return Outcome(source.display_path, results, error, outcome.skipped)

    def _save_samples(self, task: _BatchTask, progress: Progress | None) -> list[Result]:
        """Write and record each sample of one input that is missing or out of date."""
        file, origin = self._find_records(task.source), self._compute_origin(task.source)
        input_stamp = make_stamp(task.source, strict=True)
        size = str(self.size) if isinstance(self.size, Side) else self.size
        opened = open(task.source, size, self.times.path if self.times else None, **self.reading)
        source = opened.sources[0]
        suffix = self.suffix
        if suffix is None:
            suffix = media.choose_default_suffix(source, self.options)
        clip, intact, results = self.job(opened), file.read_intact(), []

        def record(protected: records.OutputRecord | None, written: Path, result: Result) -> None:
            if protected:
                records.check_not_shorter(source, protected, result)
            file.add(task.stem, origin, input_stamp, written, result)

        for sample, output in enumerate(self._list_outputs(task, suffix)):
            earlier = None if self.options.overwrite else intact.get(output.path.name)
            if earlier and earlier.origin == origin:
                results.append(earlier.to_result(file.folder))
                continue
            options = replace(self.options, overwrite=True) if earlier else self.options
            # A changed input may be a damaged one, which must not cost a good output.
            protected = earlier if earlier and earlier.input_stamp != input_stamp else None
            output = replace(output, options=options, before_rename=partial(record, protected))
            others = self._find_inputs_at(output.path, is_ours=output.path.name in intact)
            output.check([*clip.inputs, *others])
            if protected:
                records.check_undamaged(source, output.path, progress)
            results.append(save_sample(clip, output, sample, progress))
            if earlier:
                results[-1].notes.append("It was made again: its input or settings had changed.")
        return results

    def _find_finished(self, task: _BatchTask) -> Outcome | None:
        """Return the task's outcome if all its outputs are up to date. This opens no input."""
        file, origin = self._find_records(task.source), self._compute_origin(task.source)
        current = {name: r for name, r in file.read_intact().items() if r.origin == origin}
        if not current or self.options.overwrite:
            return None
        names = [
            output.path.name for output in self._list_outputs(task, get_suffix(Path(min(current))))
        ]
        if not all(name in current for name in names):
            return None
        results = [current[name].to_result(file.folder) for name in names]
        return Outcome(task.source, results, skipped=SKIP_FINISHED)

    def _find_inputs_at(self, output: Path, is_ours: bool) -> list[Path]:
        """Return the batch's inputs that are stored at or in `output`, or link there."""
        key = _path_key(output)
        found = self._inputs_by_path.get(key, {})
        if find_pattern(output):  # its frames lie among the other files of its folder
            found = self._inputs_by_path.get(_path_key(output.parent), {})
        # A glob may match our own earlier output, which is no input. A link to it is one.
        return [
            path for path in found if not is_ours or path.is_symlink() or _path_key(path) != key
        ]

    @cached_property
    def _inputs_by_path(self) -> dict[str, dict[Path, None]]:
        """The inputs, as ordered sets, by each real path that they use and by its folder."""
        index: dict[str, dict[Path, None]] = defaultdict(dict)
        for source in self.inputs:
            for real in list_real_paths(source.path):
                for path in real, real.parent:
                    index[casefold_name(str(path))][source.path] = None
        return index

    def _list_outputs(self, task: _BatchTask, suffix: str) -> list[Output]:
        """Return where each sample of the task goes."""
        name = make_output_name(task.stem, self.template.name_suffix, suffix)
        path = self._find_records(task.source).folder / name
        samples = self.template.samples
        return [Output(path, self.options).for_sample(n, samples) for n in range(samples)]

    def _find_records(self, source: Path) -> RecordFile:
        """Return an input's record file, whose `folder` is also that of its outputs."""
        folder = self.folder.path if self.folder else get_parent_folder(source)
        return RecordFile(folder, source, self.template.name_suffix)

    def _compute_origin(self, source: Path) -> str:
        """Return the digest of an input and the settings, which an up-to-date record holds."""
        return make_digest([self._settings_digest, make_stamp(source, strict=True)])


def _make_folder(folder: Path) -> None:
    """Create the output folder, unless its name is that of a file."""
    if not folder.is_dir():
        is_output = find_pattern(folder) or media.get_output_suffix(folder) in media.SUFFIXES
        if is_output or folder.exists():
            raise OutputError(f"{folder} is a file's name, and a batch writes into a folder")
        with as_output_error(folder):
            folder.mkdir(parents=True, exist_ok=True)


def _parse_format(format: str) -> str:
    """Return the suffix for a format's name: ".gif" for "gif", and "" for "folder"."""
    suffixes = {suffix[1:]: suffix for suffix in media.SUFFIXES} | {"folder": ""}
    suffixes |= {kind: f".%04d.{kind}" for kind in ("exr", "dpx")}
    name = format.lower().removeprefix(".")
    pattern = find_pattern(Path(name))
    if pattern and name == pattern.field + pattern.tail and pattern.tail in media.SEQUENCE_FORMATS:
        return pattern.ending
    if name not in suffixes:
        raise OptionError(f"unknown format {format!r}; use {', '.join(suffixes)}, %04d.png")
    return suffixes[name]


def _refuse_to_run(run: RunContext) -> NoReturn:
    """Stand in for the footage of the template clip, which has none."""
    raise OptionError("a batch's job must only chain jobs on its clip, and not run them")


def _path_key(path: Path) -> str:
    """Return a string that is the same for every spelling of a path."""
    return casefold_name(os.path.realpath(path))


def _label_progress(progress: Progress | None, label: str, warned: set[str]) -> Progress | None:
    """Wrap a callback to put `label` before each stage, and to pass each warning on only once."""
    if progress is None:
        return None

    def report(stage: str, done: int, total: int) -> None:
        if total != TOTAL_WARNING:
            progress(label + stage, done, total)
        elif stage not in warned:
            warned.add(stage)
            progress(stage, done, total)

    return report
