from dataclasses import replace
from fractions import Fraction

import pytest

from anytween.engines.base import EngineSpec
from anytween.errors import ModelError
from anytween.frame import Frame
from anytween.jobs.extend import extend
from anytween.jobs.repair import repair
from anytween.jobs.retime import retime
from anytween.timeline import TimedFrame
from tests.jobs.fakes import RATE, fake_runner, ramp, stream_of


def doubled(runner):
    return list(retime(stream_of(ramp(range(5))), runner, 2 * RATE, Fraction(1)).frames())


def test_each_request_has_its_own_repeatable_seed():
    runners = [fake_runner(seed=seed) for seed in (0, 0, 1)]
    for runner in runners:
        doubled(runner)
    first, again, other = (runner.engine.seeds for runner in runners)
    assert first == again and len({*first, *other}) == 10


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (EngineSpec(2, 3, size=(64, 64)), '`size="64x64"`'),
        (EngineSpec(2, 3, grid_steps=1), "1 steps apart"),
    ],
)
def test_a_request_that_the_engine_cannot_answer_names_the_way_out(spec, words):
    runner = fake_runner()
    runner.engine.spec = spec
    with pytest.raises(ModelError, match=words):
        doubled(runner)


def test_chained_jobs_read_once_and_let_frames_go():
    runner, readings, alive = fake_runner(), [], []

    def frames():
        readings.append(True)
        for n in range(150):
            frame = Frame.from_array(ramp([float("nan") if n % 7 == 3 else n])[0])
            runner.engine.alive.add(frame)
            yield TimedFrame(frame, n / RATE, 1 / RATE)

    stream = replace(stream_of(ramp(range(150))), frames=frames)
    stream = extend(repair(stream, runner, None), runner, after=2, before=2)
    for _ in retime(stream, runner, 2 * RATE, Fraction(1)).frames():
        alive.append(len(runner.engine.alive))
    assert len(alive) == 308 and len(readings) == 1
    assert max(alive[120:]) <= max(alive[:120]) < 80
