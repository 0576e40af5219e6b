"""One job on many inputs."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn, Unpack

from anytween import media
from anytween.api.batch_records import (
    OutputRecord,
    RecordFile,
    digest,
    folded,
    refuse_damaged,
    refuse_shorter,
    stamp,
    stems,
)
from anytween.api.clip import Clip, RunContext, open, save_sample
from anytween.api.inputs import ResolvedPath, restore_names
from anytween.api.parse import GivenSize, as_paths, parse_size
from anytween.api.save import Output, Result, folder_of, named
from anytween.api.time_file import read_times
from anytween.conversion import Side
from anytween.distributed import ProcessGroup
from anytween.engines import loading
from anytween.engines.loading import BUNDLED
from anytween.errors import AnytweenError, OptionError, OutputError, format_option
from anytween.files import as_output_error, list_real_paths
from anytween.options import EngineOptions, SaveKeywords, SaveOptions
from anytween.progress import WARNING, Progress, Reporter, pass_progress_errors

FINISHED, REPEATED, EARLIER = "finished already", "given twice", "an output of this batch"


@dataclass(frozen=True)
class Outcome:
    """What came of one input."""

    source: Path
    results: list[Result] = field(default_factory=list)  # one for each sample
    error: AnytweenError | None = None
    skipped: str | None = None  # why there was nothing to do


@pass_progress_errors
def batch(
    inputs: Sequence[str | Path],
    job: Callable[[Clip], Clip],
    output: str | Path | None = None,
    *,
    format: str | None = None,
    size: GivenSize | None = None,
    times: str | Path | None = None,
    progress: Progress | None = None,
    finished: Callable[[Outcome], None] = lambda outcome: None,
    **options: Unpack[SaveKeywords],
) -> list[Outcome]:
    """Run `job`, such as `lambda clip: clip.retime(fps=60)`, on each input.

    Results go into the folder `output`, or beside their inputs. Each keeps its input's format,
    unless `format` gives a suffix, such as "gif", or "folder" for images.

    An input's failure is in its outcome, which `finished` gets at once; only what would fail them
    all is raised. Under torchrun every process must call this, and each does a share and returns
    all the outcomes.
    """
    paths = as_paths(inputs)
    folder = None if output is None else Path(output)
    with ProcessGroup() as team:
        if media.PIPE in (*paths, folder):
            raise OptionError("a batch takes files and writes files; - is for a single clip")
        shape = None if size is None else parse_size(size)
        suffix = None if format is None else _suffix(format)
        outline = job(Clip((), None if times is None else read_times(Path(times)), _no_footage))
        encoding = SaveOptions.from_keywords(options)
        if encoding.report:
            report = format_option("report")
            raise OptionError(f"{report} names one file, so it cannot be used in a batch")
        names = _Names(paths, folder, times)
        work = _Work(names, job, outline, suffix, shape, encoding)
        plan = team.all_gather(work.plan() if team.is_main else [])
        outcomes = {n: names.restore(n, o) for n, o in enumerate(plan) if isinstance(o, Outcome)}
        for outcome in outcomes.values() if team.is_main else ():
            finished(outcome)
        tasks = [(n, step) for n, step in enumerate(plan) if isinstance(step, _Task)]
        own, done, warned = tasks[team.rank :: team.size], [], set[str]()
        for engine in outline.engines if own else ():  # a model's fault is no input's
            loading.load_engine(engine, Reporter(progress and _labelled(progress, "", warned)))
        for place, (number, task) in enumerate(own, 1):
            label = f"{task.source.name} ({place} of {len(own)}): "
            outcome = work.attempt(task, progress and _labelled(progress, label, warned))
            outcome = names.restore(number, outcome)
            done.append((number, outcome))
            finished(outcome)
        outcomes |= team.all_gather(done)
    return [outcomes[number] for number in range(len(plan))]


@dataclass(frozen=True)
class _Task:
    source: Path
    stem: str


class _Names:
    """The batch's paths. It works on absolute ones, since a callback may change the directory."""

    def __init__(self, inputs: Sequence[Path], folder: Path | None, times: str | Path | None):
        self.inputs = [ResolvedPath.of(path) for path in inputs]
        self.folder = None if folder is None else ResolvedPath.of(folder)
        self.times = None if times is None else ResolvedPath.of(times)

    def restore(self, number: int, outcome: Outcome) -> Outcome:
        """The outcome of input `number`, with its paths and messages as the caller spelled them."""
        source = self.inputs[number]
        folder = self.folder or ResolvedPath(folder_of(source.name), folder_of(source.path))
        # Any other input may be named too, as the one that an output would replace.
        anchors = [folder, *(self.inputs if outcome.error else [source])]
        anchors += [self.times] if self.times else []
        results = [
            replace(
                result,
                path=folder.name / result.path.name,
                notes=[restore_names(note, anchors) for note in result.notes],
            )
            for result in outcome.results
        ]
        error = outcome.error and type(outcome.error)(restore_names(str(outcome.error), anchors))
        return Outcome(source.name, results, error, outcome.skipped)


class _Work:
    """`outline` is the job on no footage, which tells its settings before any file is opened."""

    def __init__(
        self,
        names: _Names,
        job: Callable[[Clip], Clip],
        outline: Clip,
        suffix: str | None,
        size: tuple[int, int] | Side | None,
        encoding: SaveOptions,
    ):
        self.names, self.job, self.outline = names, job, outline
        self.suffix, self.encoding = suffix, encoding
        self.paths = [anchor.path for anchor in names.inputs]
        self.folder = names.folder.path if names.folder else None
        self.size = str(size) if isinstance(size, Side) else size
        self.settings = digest(
            [
                *(outline.settings, suffix, size, encoding.lossless, encoding.codec),
                None if encoding.crf is None else float(encoding.crf),
                *map(_engine_settings, outline.engines),
                *((os.path.realpath(path), stamp(path, strict=True)) for path in outline.inputs),
            ]
        )

    def plan(self) -> list["_Task | Outcome"]:
        """For each input, what is to be done or why nothing is."""
        self._make_folder()
        paths = self.paths
        outputs = {os.path.realpath(self.folder)} if self.folder else set()
        earlier = {}
        for path in paths:
            record, origin = self._record(path), self._origin(path)
            # Each format's run may have chosen another stem, and this one's comes last.
            for entry in sorted(record.standing().values(), key=lambda e: e.origin == origin):
                outputs.add(os.path.realpath(record.folder / entry.name))
                earlier[path] = entry.stem
        first: dict[str, int] = {}
        for number, path in enumerate(paths):
            first.setdefault(os.path.realpath(path), number)
        by_folder = defaultdict(list)
        for path in (paths[number] for real, number in first.items() if real not in outputs):
            by_folder[os.path.realpath(self._record(path).folder)].append(path)
        chosen: dict[Path, str] = {}
        for neighbours in by_folder.values():
            chosen |= stems(neighbours, earlier, one_format=self.suffix is not None)
        steps: list[_Task | Outcome] = []
        for number, path in enumerate(paths):
            if first[os.path.realpath(path)] != number:
                steps.append(Outcome(path, skipped=REPEATED))
            elif path not in chosen:
                steps.append(Outcome(path, skipped=EARLIER))
            else:
                steps.append(self._finished(task := _Task(path, chosen[path])) or task)
        return steps

    def attempt(self, task: _Task, progress: Progress | None) -> Outcome:
        try:
            return Outcome(task.source, self._do(task, progress))
        except Exception as error:  # a decoder may fail on a damaged file in any way
            if isinstance(error.__context__, KeyboardInterrupt):
                raise error.__context__ from None
            # A new error, since the old one's traceback would keep this clip's frames in memory.
            if isinstance(error, AnytweenError):
                return Outcome(task.source, error=type(error)(str(error)))
            said = f"{type(error).__name__}: {error}".partition("\n")[0]
            return Outcome(task.source, error=AnytweenError(said))

    def _do(self, task: _Task, progress: Progress | None) -> list[Result]:
        record, origin = self._record(task.source), self._origin(task.source)
        input_stamp, times = stamp(task.source, strict=True), self.names.times
        opened = open(task.source, self.size, times.path if times else None)
        suffix = self.suffix
        if suffix is None:
            suffix = media.default_suffix(opened.sources[0], self.encoding)
        clip, ours, results = self.job(opened), record.standing(), []
        for sample, output in enumerate(self._outputs(task, suffix)):
            entry = None if self.encoding.overwrite else ours.get(output.path.name)
            if entry and entry.origin == origin:
                results.append(entry.result(record.folder))
                continue
            encoding = replace(self.encoding, overwrite=self.encoding.overwrite or bool(entry))
            # A changed input may be a damaged one, which must not cost a good output.
            at_risk = entry if entry and entry.input_stamp != input_stamp else None
            add = partial(record.add, task.stem, origin, input_stamp)
            seal = partial(_seal, add, opened.sources[0], at_risk)
            output = replace(output, encoding=encoding, seal=seal)
            output.check([*clip.inputs, *self._inputs_at(output.path, output.path.name in ours)])
            if at_risk:
                refuse_damaged(opened.sources[0], output.path, progress)
            results.append(save_sample(clip, output, sample, progress))
            if entry:
                results[-1].notes.append("It was made again: its input or settings had changed.")
        return results

    def _inputs_at(self, output: Path, is_ours: bool) -> list[Path]:
        """The inputs that are stored at or in `output`, or link there."""
        place = _place(output)
        found = self._inputs_by_place.get(place, {})
        # A glob may match our own earlier output, which is no input. A link to it is one.
        return [path for path in found if not is_ours or path.is_symlink() or _place(path) != place]

    @cached_property
    def _inputs_by_place(self) -> dict[str, dict[Path, None]]:
        places: dict[str, dict[Path, None]] = defaultdict(dict)
        for path in self.paths:
            for real in list_real_paths(path):
                for place in real, real.parent:
                    places[folded(str(place))][path] = None
        return places

    def _finished(self, task: _Task) -> Outcome | None:
        record, origin = self._record(task.source), self._origin(task.source)
        good = {name: entry for name, entry in record.standing().items() if entry.origin == origin}
        if not good or self.encoding.overwrite:
            return None
        names = [output.path.name for output in self._outputs(task, Path(min(good)).suffix)]
        if not {*names} <= {*good}:
            return None
        return Outcome(task.source, [good[n].result(record.folder) for n in names], None, FINISHED)

    def _outputs(self, task: _Task, suffix: str) -> list[Output]:
        path = self._record(task.source).folder / named(task.stem, self.outline.words, suffix)
        samples = self.outline.samples
        return [Output(path, None, self.encoding).of_sample(n, samples) for n in range(samples)]

    def _record(self, source: Path) -> RecordFile:
        return RecordFile(self.folder or folder_of(source), source, self.outline.words)

    def _origin(self, source: Path) -> str:
        return digest([self.settings, stamp(source, strict=True)])

    def _make_folder(self) -> None:
        folder = self.names.folder.name if self.names.folder else None
        if not folder or folder.is_dir():
            return
        if folder.exists() or media.suffix_of(folder) in media.SUFFIXES:
            raise OutputError(f"{folder} is a file's name, and a batch writes into a folder")
        with as_output_error(folder):
            folder.mkdir(parents=True, exist_ok=True)


def _seal(
    record: Callable[[Path, Result], None],
    source: media.Source,
    at_risk: OutputRecord | None,
    complete: Path,
    result: Result,
) -> None:
    """Record a complete output, unless it would replace a longer one that may be the whole clip."""
    if at_risk:
        refuse_shorter(source, at_risk, result)
    record(complete, result)


def _suffix(format: str) -> str:
    suffixes = {suffix[1:]: suffix for suffix in media.SUFFIXES} | {"folder": ""}
    if (name := format.lower().removeprefix(".")) not in suffixes:
        raise OptionError(f"unknown format {format!r}; use {', '.join(suffixes)}")
    return suffixes[name]


def _no_footage(run: RunContext) -> NoReturn:
    raise OptionError("a batch's job must only chain jobs on its clip, and not run them")


def _place(path: Path) -> str:
    return folded(os.path.realpath(path))


def _engine_settings(engine: EngineOptions) -> object:
    """What a batch's digest holds of the engine's options. Any device gives the same digest.

    A model's folder counts by its files, so that a retrained model is told from the old one. Stored
    digests depend on the order of these keys, and any other option is added only when it is set.
    """
    files = engine.model not in BUNDLED and stamp(Path(engine.model), deep=True)
    settings: dict[str, object] = {"model": files or str(engine.model), "device": None}
    for name in "seed", "prompt", "sampler", "size", "quality":
        settings[name] = getattr(engine, name)
    for name, (_, default) in engine.list_options().items():
        if getattr(engine, name) != default:
            settings.setdefault(name, getattr(engine, name))
    return settings


def _labelled(progress: Progress, label: str, warned: set[str]) -> Progress:
    def report(stage: str, done: int, total: int) -> None:
        if total != WARNING:
            progress(label + stage, done, total)
        elif stage not in warned:
            warned.add(stage)
            progress(stage, done, total)

    return report
