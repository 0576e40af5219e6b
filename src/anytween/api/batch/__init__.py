"""One job on many inputs."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import NoReturn

from anytween import media
from anytween.api.batch.records import Record, digest, stamp
from anytween.api.batch.stems import folded, stems
from anytween.api.clip import Clip, EngineOptions, open, save_sample
from anytween.api.run import Run
from anytween.api.saving import Output, Result, folder_of, named
from anytween.api.times import read_times
from anytween.api.values import GivenSize, Side, as_paths, parse_size
from anytween.cluster import Team
from anytween.engines.bundled import BUNDLED
from anytween.errors import AnytweenError, OptionError, OutputError
from anytween.files import writing
from anytween.timeline import WARNING, Progress

FINISHED, REPEATED, EARLIER = "finished already", "given twice", "an output of this batch"


@dataclass(frozen=True)
class Outcome:
    """What came of one input."""

    source: Path
    results: list[Result] = field(default_factory=list)  # one for each sample
    error: AnytweenError | None = None
    skipped: str | None = None  # why there was nothing to do


def batch(
    inputs: Sequence[str | Path],
    job: Callable[[Clip], Clip],
    output: str | Path | None = None,
    *,
    format: str | None = None,
    size: GivenSize | None = None,
    times: str | Path | None = None,
    overwrite: bool = False,
    lossless: bool = False,
    codec: str | None = None,
    crf: float | None = None,
    progress: Progress | None = None,
    finished: Callable[[Outcome], None] = lambda outcome: None,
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
    with Team() as team:
        if media.PIPE in (*paths, folder):
            raise OptionError("a batch takes files and writes files; - is for a single clip")
        shape = None if size is None else parse_size(size)
        suffix = None if format is None else _suffix(format)
        outline = job(Clip((), None if times is None else read_times(Path(times)), _no_footage))
        encoding = media.Encoding(lossless, codec, crf, overwrite)
        work = _Work(paths, job, outline, folder, suffix, shape, encoding)
        plan = team.pooled(work.plan() if team.first else [])
        outcomes = {n: step for n, step in enumerate(plan) if isinstance(step, Outcome)}
        for outcome in outcomes.values() if team.first else ():
            finished(outcome)
        tasks = [(n, step) for n, step in enumerate(plan) if isinstance(step, _Task)]
        own, done, warned = tasks[team.rank :: team.size], [], set[str]()
        for engine in outline.engines if own else ():  # a model's fault is no input's
            Run(progress and _labelled(progress, "", warned)).maker(**engine)
        for place, (number, task) in enumerate(own, 1):
            label = f"{task.source.name} ({place} of {len(own)}): "
            outcome = work.attempt(task, progress and _labelled(progress, label, warned))
            done.append((number, outcome))
            finished(outcome)
        outcomes |= team.pooled(done)
    return [outcomes[number] for number in range(len(plan))]


@dataclass(frozen=True)
class _Task:
    source: Path
    stem: str


class _Work:
    """`outline` is the job on no footage, which tells its settings before any file is opened."""

    def __init__(
        self,
        paths: Sequence[Path],
        job: Callable[[Clip], Clip],
        outline: Clip,
        folder: Path | None,
        suffix: str | None,
        size: tuple[int, int] | Side | None,
        encoding: media.Encoding,
    ):
        self.job, self.outline, self.folder, self.suffix = job, outline, folder, suffix
        self.paths, self.encoding = paths, encoding
        self.size = str(size) if isinstance(size, Side) else size
        self.places = {_place(path): path for path in paths}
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
        times = self.outline.times
        opened = open(task.source, self.size, times.path if times else None)
        suffix = media.default_suffix(opened.sources[0]) if self.suffix is None else self.suffix
        clip, ours, results = self.job(opened), record.standing(), []
        for sample, output in enumerate(self._outputs(task, suffix)):
            entry = None if self.encoding.overwrite else ours.get(output.path.name)
            if entry and entry.origin == origin:
                results.append(entry.result(record.folder))
                continue
            encoding = replace(self.encoding, overwrite=self.encoding.overwrite or bool(entry))
            output = replace(output, encoding=encoding, seal=partial(record.add, task.stem, origin))
            # Our own output may be among the inputs, and is none. Any other file there is one.
            other = None if output.path.name in ours else self.places.get(_place(output.path))
            output.check([*clip.inputs, *filter(None, [other])])
            results.append(save_sample(clip, output, sample, progress))
            if entry:
                results[-1].notes.append("It was made again: its input or settings had changed.")
        return results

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

    def _record(self, source: Path) -> Record:
        return Record(self.folder or folder_of(source), source, self.outline.words)

    def _origin(self, source: Path) -> str:
        return digest([self.settings, stamp(source, strict=True)])

    def _make_folder(self) -> None:
        if not (folder := self.folder) or folder.is_dir():
            return
        if folder.exists() or media.suffix_of(folder) in media.SUFFIXES:
            raise OutputError(f"{folder} is a file's name, and a batch writes into a folder")
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)


def _suffix(format: str) -> str:
    suffixes = {suffix[1:]: suffix for suffix in media.SUFFIXES} | {"folder": ""}
    if (name := format.lower().removeprefix(".")) not in suffixes:
        raise OptionError(f"unknown format {format!r}; use {', '.join(suffixes)}")
    return suffixes[name]


def _no_footage(run: Run) -> NoReturn:
    raise OptionError("a batch's job must only chain jobs on its clip, and not run them")


def _place(path: Path) -> str:
    return folded(os.path.realpath(path))


def _engine_settings(engine: EngineOptions) -> object:
    """With defaults filled in, and a retrained model told from the old. Any device will do."""
    given = signature(Run.maker).bind_partial(**engine)
    given.apply_defaults()
    model = given.arguments["model"]
    known = model not in BUNDLED and stamp(Path(model), deep=True)
    return given.arguments | {"device": None, "model": known or str(model)}


def _labelled(progress: Progress, label: str, warned: set[str]) -> Progress:
    def report(stage: str, done: int, total: int) -> None:
        if total != WARNING:
            progress(label + stage, done, total)
        elif stage not in warned:
            warned.add(stage)
            progress(stage, done, total)

    return report
