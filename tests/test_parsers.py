"""Whatever is typed or stored gives a value or a refusal of one line, and nothing else."""

import json
import shutil
from datetime import UTC
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anytween
from anytween import InputError, ModelError, OptionError, limits
from anytween.api import parse
from anytween.api.time_file import parse_times
from anytween.engines import loading
from anytween.evaluation.tasks import parse_bounded_tasks, parse_tasks
from tests.jobs.fakes import quick, ramp, stream_of

VERSION_1 = Path(__file__).parent / "version1"
NUMBERS = st.sampled_from(["0", "1", "2", "5", "59.94", ".5", "999", "9" * 12, "1e999", "nan"])
MARKS = st.sampled_from([*"./-+,:@x rfsmhd\n\0\N{SUPERSCRIPT TWO}", "ms", "loop", "9" * 5000])
TYPED = st.lists(st.tuples(NUMBERS, MARKS).map("".join) | NUMBERS | MARKS, max_size=3).map("".join)
IS_VALID = {
    parse.parse_rate: lambda rate: 0 < rate.value <= limits.MAX_FPS,
    parse.parse_slow: lambda slow: max(slow, 1 / slow) <= limits.MAX_SLOW_FACTOR,
    partial(parse.parse_length, option="after"): lambda length: length.value > 0,
    parse.parse_budget: lambda seconds: 0 < seconds <= limits.MAX_BUDGET_DAYS * 86_400,
    parse.parse_size: lambda size: fits(size((1, 1)) if callable(size) else size),
    parse.parse_frames: lambda ranges: ranges and all(ranges),
    parse_tasks: lambda tasks: all(str(*parse_tasks(str(task))) == str(task) for task in tasks),
    parse_bounded_tasks: lambda tasks: all(gap is None or gap > 1 for _, gap in tasks),
}


def fits(size):
    return min(size) > 0 and limits.is_within_frame_limit(size)


def is_one_line(error):
    return len(str(error).splitlines()) == 1


@pytest.mark.parametrize("parse", IS_VALID)
@quick
@given(text=TYPED | st.text(max_size=5))
def test_typed_values(parse, text):
    try:
        assert IS_VALID[parse](parse(text))
    except OptionError as error:
        assert is_one_line(error)


CELLS = st.one_of(
    st.floats().map(repr),
    st.decimals(-9, 9, places=2).map(str),
    st.datetimes(timezones=st.none() | st.just(UTC)).map(str),
    st.sampled_from(["time", "a,time", "t;x", '"', "", "#", "\0", "1,2", "3;4", "1:00:00", "9e99"]),
)


@quick
@given(st.lists(CELLS, max_size=5) | st.lists(st.floats(), max_size=5).map(sorted))
def test_time_files(cells):
    try:
        times = parse_times("\r\n".join(map(str, cells)), Path("times.txt"))
        stream = times.apply(stream_of(ramp(range(len(times.seconds)))))
        starts = [timed.time for timed in stream.frames()]
        assert starts == sorted(set(starts)) and starts[0] == 0
        label = times.make_labeller(stream.edits)
        assert label(starts[0]) <= label(starts[-1]) <= label(starts[-1] + 10**11)
    except InputError as error:
        assert is_one_line(error)


JSON = st.recursive(
    st.sampled_from([None, True, 0, 1, 2, 3, 8, 16, 64, 1000, -1, 10**9, 10**400, 0.5, 1e-300])
    | st.sampled_from([1e300, float("nan"), float("inf"), "", "8", "a\nb", "f2", "paper", "tanh"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("low"), inner),
    max_leaves=2,
)


def list_keys(stored):
    """Every container in a configuration, with each of its keys."""
    for key in stored if isinstance(stored, dict) else range(len(stored)):
        yield stored, key
        yield from list_keys(stored[key]) if isinstance(stored[key], dict | list) else ()


@pytest.mark.parametrize("engine", ["motion", "npvp", "diffusion"])
def test_model_configurations(tmp_path, engine):
    folder = Path(shutil.copytree(VERSION_1 / engine, tmp_path / engine))
    frames, text = np.load(VERSION_1 / "in.npy")[:2], (folder / "config.json").read_text()

    @quick
    @given(st.sampled_from(range(len([*list_keys(json.loads(text))]))), JSON | st.just(...))
    def check(index, value):
        container, key = [*list_keys(config := json.loads(text))][index]
        if value is ...:
            del container[key]
        else:
            container[key] = value
        (folder / "config.json").write_text(json.dumps(config))
        loading._load_model.cache_clear()
        try:
            made = anytween.synthesize(
                frames.astype("f4") / 255, [0, 2], [1], folder, device="cpu", step=1
            )
            assert np.isfinite(made).all()
        except ModelError as error:
            assert is_one_line(error)

    check()
