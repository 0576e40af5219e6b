"""Options are checked where the user calls, and each front end names them in its own way."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import anytween
from anytween import OptionError
from anytween.api.registry import JOBS
from anytween.cli import main
from anytween.cli.app import build_app
from anytween.engines import loading
from anytween.options import EngineKeywords, EngineOptions, SaveKeywords, SaveOptions
from tests.jobs.fakes import Blender, ramp

CALLS = {
    "retime": lambda clip, **keywords: clip.retime("2x", **keywords),
    "repair": lambda clip, **keywords: clip.repair(**keywords),
    "extend": lambda clip, **keywords: clip.extend("2f", **keywords),
    "loop": lambda clip, **keywords: clip.loop(**keywords),
    "bridge": lambda clip, **keywords: anytween.bridge(clip, clip, **keywords),
    "generate": lambda _, **keywords: anytween.generate("2f", **keywords),
    "synthesize": lambda _, **keywords: anytween.synthesize(ramp([0, 1]), [0, 1], [1], **keywords),
    "evaluate": lambda _, **keywords: anytween.evaluate("in.npy", **keywords),
}


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", ramp(range(4)))
    return anytween.open("in.npy")


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"qualty": "best"}, "no option `qualty` here; did you mean `quality`"),
        ({"lossless": True}, "no option `lossless` here$"),
        ({"quality": "great"}, "unknown quality 'great'"),
        ({"device": "gpu"}, "unknown device 'gpu'"),
        ({"sampler": "ddim"}, "unknown sampler 'ddim'"),
        ({"seed": -1}, "`seed` must be from 0"),
        ({"model": None}, "`model` takes a name or a path"),
        ({"prompt": 3}, "`prompt` takes text"),
    ],
)
def test_a_wrong_engine_option_is_refused_at_the_call(clip, call, keywords, message):
    with pytest.raises(OptionError, match=message):
        CALLS[call](clip, **keywords)


@pytest.mark.parametrize("call", ["retime", "repair", "extend", "loop", "bridge"])
def test_an_inputs_option_is_not_ignored_by_a_job(clip, call):
    with pytest.raises(OptionError, match=r"`size` describes the input; give it to anytween\.open"):
        CALLS[call](clip, size=(32, 32))


def test_a_wrong_option_for_saving_is_refused_before_any_work(clip):
    def batch(path, **keywords):
        anytween.batch(["in.npy"], lambda each: each, path, **keywords)

    for save in clip.save, clip.save_all, batch:
        with pytest.raises(OptionError, match="did you mean `overwrite`"):
            save("out", overwite=True)
    assert [path.name for path in Path().iterdir()] == ["in.npy"]


def test_a_relative_model_is_the_one_that_was_there_at_the_call(clip, tmp_path, monkeypatch):
    loaded = []
    monkeypatch.setattr(loading, "load_engine", lambda o, _: loaded.append(o.model) or Blender())
    Path("mine").mkdir()
    Path("other/mine").mkdir(parents=True)
    doubled = clip.retime("2x", model="mine")
    monkeypatch.chdir("other")
    doubled.save("out.npy")
    assert loaded == [tmp_path / "mine"]


def test_each_front_end_names_an_option_in_its_own_way(clip, capsys):
    with pytest.raises(SystemExit):
        main(["retime", "in.npy"])
    advice = "--fps, --slow, --speed or --shutter; --fps 1x keeps the rate"
    assert capsys.readouterr().err == f"anytween: say what to change: {advice}\n"
    with pytest.raises(
        OptionError,
        match=r"^say what to change: `fps`, `slow`, `speed` or `shutter`; `fps=.1x.` keeps",
    ):
        clip.retime()


def test_no_message_of_the_library_holds_a_flag():
    package, found = Path(anytween.__file__).parent, []
    shows_commands = "cli/", "api/demo.py", "errors.py"
    for path in package.rglob("*.py"):
        if path.relative_to(package).as_posix().startswith(shows_commands):
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            is_note = isinstance(node, ast.Call) and ast.unparse(node.func).endswith("note")
            if is_note or isinstance(node, ast.Raise):
                found += [(path.name, flag) for flag in re.findall(r"--\w+", ast.unparse(node))]
    assert found == []


@pytest.mark.parametrize(
    ("group", "keywords"), [(EngineOptions, EngineKeywords), (SaveOptions, SaveKeywords)]
)
def test_type_checkers_know_every_keyword(group, keywords):
    assert list(keywords.__annotations__) == list(group.list_options())


@pytest.mark.parametrize("name", JOBS)
def test_a_command_has_every_option_that_is_declared_for_its_job(name):
    declared = {*JOBS[name].options, *EngineOptions.list_options(), *SaveOptions.list_options()}
    assert declared <= {
        parameter.name for parameter in get_command(build_app()).commands[name].params
    }
