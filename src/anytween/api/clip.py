"""`Clip`, the lazy chain of jobs that the library is built around.

Each job method checks its arguments and returns a new clip. `chain.py` has the methods that run it.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, Unpack

from anytween.analysis.faults import RepeatsMode
from anytween.api import job_options, parse
from anytween.api.chain import JobChain
from anytween.api.input_guard import (
    OpenedInput,
    guard_inputs,
)
from anytween.api.job_options import list_changed
from anytween.api.parse import NumberLike
from anytween.api.registry import register_job
from anytween.api.run_context import count_frames, require_samples
from anytween.errors import OptionError, format_option
from anytween.jobs.cinemagraph import make_cinemagraph, read_mask_image
from anytween.jobs.extend import extend
from anytween.jobs.loop import loop
from anytween.jobs.part import set_cuts, trim
from anytween.jobs.repair import repair
from anytween.jobs.retime import make_timing, retime
from anytween.jobs.runner import EngineRunner
from anytween.jobs.stream import VideoStream, renumber
from anytween.options import (
    EngineKeywords,
    SeamMode,
)
from anytween.timeline import SoundMode


class Clip(JobChain):
    """Footage and the jobs to run on it.

    `anytween.open`, `anytween.bridge` and `anytween.generate` create a clip. It never changes: each
    job returns a new one, and no frame is made until it is saved, inspected or read.
    Iterating gives its frames as arrays, and a notebook plays it. Its fields are internal.

    Example:
        >>> anytween.open("in.mp4").repair().retime(fps=60).save("out.mp4")
    """

    def trim(self, start: str | None = None, end: str | None = None) -> Self:
        """Take a part of the clip, with its sound and subtitles.

        The input is read from there by seeking. `retime`, `repair` and `inspect` use the real
        frames on both sides as context. A part keeps the input's frame numbers and times, for
        `frames`, `cuts`, a ramp or another `trim`.

        Args:
            start: Its first frame: a number from 0 such as "90f", or a time such as "1.5s" or
                "1:02:03.5", which means the frame that starts nearest to it, unless it lies deep in
                a long frame, which is then shortened. By default, the first.
            end: The first frame that is left out. By default, none is.

        Returns:
            A new clip. No frame is read until it is saved.

        Raises:
            OptionError: A position is malformed.

        Example:
            >>> anytween.open("in.mp4").trim("0.2s", "20f").retime(speed="25%").save("part.mp4")
        """
        if start is None and end is None:
            return self
        first = None if start is None else parse.parse_position(start, "start")
        stop = None if end is None else parse.parse_position(end, "end")
        names = (f"{word}{place}" for word, place in (("from", first), ("to", stop)) if place)
        return replace(
            self,
            build=lambda run: trim(self.build(run), first, stop),
            job_names=(*self.job_names, *names),
            settings=(*self.settings, (first, stop)),
        )

    @register_job(
        "in.mp4 --fps 60",
        "in.mp4 --slow 4 -o slow.mp4",
        "in.mp4 --to 4s --speed 2s=1,3s=1/8,4s=1 -o ramp.mp4",
        options=job_options.RETIME,
    )
    def retime(
        self,
        fps: NumberLike | None = None,
        slow: NumberLike | None = None,
        repeats: RepeatsMode = "auto",
        *,
        speed: parse.SpeedLike | None = None,
        shutter: NumberLike | None = None,
        sound: SoundMode = "stretch",
        looping: bool = False,
        cuts: str | Iterable[int] | None = None,
        **engine: Unpack[EngineKeywords],
    ) -> Self:
        """Change the frame rate or the speed.

        Args:
            fps: The new rate: 60, 59.94, "60000/1001", or a multiple such as "2x".
            slow: How many times as long the clip is to last.
            repeats: Which repeated frames are replaced by new ones: "auto" those that interrupt
                motion in video, "smooth" all that are found, and "keep" none.
            speed: The inverse of `slow`: 0.25, "25%" or "1/4". Or a ramp, as "0s=1,0.7s=1/8" or
                {"0s": 1, "0.7s": "1/8"}: speeds at the input's times, eased between, held beyond.
            shutter: The angle of motion blur to add, in degrees. At 180, each frame is exposed for
                half of its time.
            sound: At a new speed, "stretch" keeps its pitch, "tape" changes it, and "mute" leaves
                the sound out.
            looping: The clip's last frame leads to its first, so new frames go between them too.
            cuts: The first frame of each shot, as numbers or as text such as "120,455", in place of
                the cuts that are found; or "none".
            **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt`,
                `negative_prompt` and `sampler`. See `anytween.options.EngineOptions`.

        Returns:
            A new clip. No frame is made until it is saved.

        Raises:
            OptionError: Nothing is to change, or a keyword or its value is wrong.

        Example:
            >>> anytween.open("in.mp4").retime(slow=4, quality="best").save("slow.mp4")
        """
        parse.check_choice(repeats, "repeats", RepeatsMode)
        parse.check_choice(sound, "sound", SoundMode)
        if fps is None and slow is None and speed is None and shutter is None:
            others = ", ".join(map(format_option, ("fps", "slow", "speed")))
            raise OptionError(
                f"say what to change: {others} or {format_option('shutter')}; "
                f"{format_option('fps', '1x')} keeps the rate"
            )
        if slow is not None and speed is not None:
            raise OptionError(f"give {format_option('slow')} or {format_option('speed')}, not both")
        rate = parse.parse_rate("1x" if fps is None else fps)
        factor = parse.parse_slow(1 if slow is None else slow)
        speeds = None if speed is None else parse.parse_speed(speed)
        exposure = None if shutter is None else parse.parse_shutter(shutter)
        shots = None if cuts is None else parse.parse_cuts(cuts)
        name_parts = []
        if fps is not None:
            name_parts.append(f"{float(rate.value):.5g}{'x' if rate.relative else 'fps'}")
        if slow is not None:
            name_parts.append(f"slow{float(factor):.5g}")
        if speeds:
            name_parts.append("ramp" if speeds[1:] else f"speed{float(speeds[0][1]):.5g}")
        if exposure is not None:
            name_parts.append(f"shutter{float(exposure * 360):.5g}")

        def job(stream: VideoStream, runner: EngineRunner) -> VideoStream:
            info, edits = stream.info, stream.edits
            timing = make_timing(stream, speeds, runner.note) if speeds else factor
            if sound != "stretch":
                edits = [replace(edit, sound=sound) for edit in edits]
            stream = replace(stream, info=replace(info, loops=info.loops or looping), edits=edits)
            new_rate = rate.resolve(info.rate)
            return retime(set_cuts(stream, shots), runner, new_rate, timing, repeats, exposure)

        changed = list_changed(
            Clip.retime, speed=speeds, shutter=exposure, sound=sound, looping=looping, cuts=shots
        )
        settings = _add_settings((rate, factor), repeats, changed)
        return self._add_job("-".join(name_parts), job, engine, settings, moments=repeats)

    @register_job(
        "in.mp4",
        "in.mp4 --frames 60-65,90 -o mended.mp4",
        options=job_options.REPAIR,
    )
    def repair(
        self,
        frames: str | Iterable[int] | None = None,
        repeats: RepeatsMode = "auto",
        *,
        seam: SeamMode = "auto",
        cuts: str | Iterable[int] | None = None,
        **engine: Unpack[EngineKeywords],
    ) -> Self:
        """Rebuild stalled, dropped and damaged frames.

        The rate and the duration stay, and every other frame reaches the encoder untouched.

        Args:
            frames: The frames to rebuild, counted from 0, as numbers or as text such as "60-65,90".
                By default, those that `inspect` finds faulty.
            repeats: Which repeated frames are replaced, as for `retime`.
            seam: How the two sides of a gap are joined, as for `loop`.
            cuts: The first frame of each shot, as for `retime`.
            **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt`,
                `negative_prompt` and `sampler`. See `anytween.options.EngineOptions`.

        Returns:
            A new clip. No frame is made until it is saved.

        Raises:
            OptionError: A keyword or its value is wrong.

        Example:
            >>> anytween.open("in.mp4").repair("60-65,90").save("mended.mp4").notes
            ['Rebuilt frames 60-65,90.']
        """
        parse.check_choice(repeats, "repeats", RepeatsMode)
        named = None if frames is None else parse.parse_frames(frames)
        shots = None if cuts is None else parse.parse_cuts(cuts)

        def job(stream: VideoStream, runner: EngineRunner) -> VideoStream:
            mended = repair(set_cuts(stream, shots), runner, named, repeats, self._is_animation)
            return replace(mended, info=replace(mended.info, cuts=None))

        settings = _add_settings(named, repeats, list_changed(Clip.repair, seam=seam, cuts=shots))
        return self._add_job("repaired", job, engine, settings, named is not None, seam)

    @register_job(
        "in.mp4 --after 8f",
        "in.mp4 --after 0.5s --before 4f -o longer.mp4",
        options=job_options.EXTEND,
    )
    def extend(
        self,
        after: str | None = None,
        before: str | None = None,
        samples: int = 1,
        **engine: Unpack[EngineKeywords],
    ) -> Self:
        """Predict what comes after a clip, or what came before it.

        Args:
            after: The length to add at the end, with a unit: "12f" or "1.5s".
            before: The length to add at the start.
            samples: How many different predictions to make. More than one needs a stochastic
                model, and is written with `save_all`.
            **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt`,
                `negative_prompt` and `sampler`. See `anytween.options.EngineOptions`.

        Returns:
            A new clip. No frame is made until it is saved.

        Raises:
            OptionError: Neither length is given, or a keyword or its value is wrong.

        Example:
            >>> anytween.open("in.mp4").extend(after="8f").save("longer.mp4")
        """
        parse.check_samples(samples)
        if after is None and before is None:
            raise OptionError(
                f"say how much to add: {format_option('after')}, {format_option('before')} or both,"
                f" such as {format_option('after', '12f')}"
            )
        lengths = [
            None if length is None else parse.parse_length(length, option)
            for length, option in ((after, "after"), (before, "before"))
        ]

        def job(stream: VideoStream, runner: EngineRunner) -> VideoStream:
            runner = require_samples(runner, samples)
            counts = [count_frames(n, stream) if n else 0 for n in lengths]
            extended = extend(stream, runner, *counts)
            return renumber(extended) if before else extended

        extended = self._add_job("extended", job, engine, lengths, chooses=True)
        return replace(extended, samples=max(samples, self.samples))

    @register_job(
        "in.mp4",
        "in.mp4 --size 320 -o small.gif",
        options=job_options.LOOP,
    )
    def loop(
        self,
        keep_all: bool = False,
        duration: str | None = None,
        mask: str | Path | None = None,
        samples: int = 1,
        *,
        seam: SeamMode = "auto",
        **engine: Unpack[EngineKeywords],
    ) -> Self:
        """Make a clip's end lead back to its start.

        By default the clip is trimmed to two moments that look and move alike, at least half of its
        length apart, and new frames join them.

        Args:
            keep_all: Keep every frame, and put the new ones between the end and the start.
            duration: The length of the new frames: "8f" or "0.5s". By default, as many as a smooth
                seam takes.
            mask: An image of the clip's shape. Where it is black, the first frame is held.
            samples: How many different loops to make, as for `extend`.
            seam: How two ends that do not lead to each other are joined. "morph" warps one into the
                other, "wipe" sweeps a soft edge across, "dissolve" fades, and "auto" chooses.
            **engine: The model and its settings: `model`, `quality`, `device`, `seed`, `prompt`,
                `negative_prompt` and `sampler`. See `anytween.options.EngineOptions`.

        Returns:
            A new clip. No frame is made until it is saved.

        Raises:
            InputError: The mask is missing or cannot be read.
            OptionError: A keyword or its value is wrong.

        Example:
            >>> anytween.open("in.mp4", size=320).loop().save("loop.gif")
        """
        length = None if duration is None else parse.parse_length(duration, "duration")
        parse.check_samples(samples)
        masks = () if mask is None else (OpenedInput(mask),)
        with guard_inputs(masks):
            images = [read_mask_image(each.path) for each in masks]

        def job(stream: VideoStream, runner: EngineRunner) -> VideoStream:
            count, runner = (
                count_frames(length, stream) if length else None,
                require_samples(runner, samples),
            )
            close = partial(loop, runner=runner, keep_all=keep_all, count=count)
            return renumber(make_cinemagraph(stream, images[0], close) if images else close(stream))

        settings = keep_all, length, *list_changed(Clip.loop, seam=seam)
        looped = self._add_job("loop", job, engine, settings, chooses=True, seam=seam)
        return replace(
            looped, rereads=True, samples=max(samples, self.samples), masks=self.masks + masks
        )


def _add_settings(settings: object, repeats: RepeatsMode, changed: Iterable[object]) -> object:
    """Add `repeats` and the `changed` options to a job's settings. Digests leave out defaults."""
    added = [*([] if repeats == "auto" else [repeats]), *changed]
    return (settings, *added) if added else settings
