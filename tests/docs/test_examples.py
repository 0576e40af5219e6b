"""The manual's examples. docs/contributing.md has the rule for which run, and `obey` applies it."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

import anytween
import run
from anytween.api.parse import parse_budget, parse_size
from anytween.cli import main
from anytween.cli.app import build_app
from tests.docs.inputs import make_inputs
from tests.docs.pages import PAGES, ROOT, blocks, each

LANGUAGES = "sh", "console", "python"
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def examples(page):
    return [block for block in blocks(page) if block.type == "fence" and block.info in LANGUAGES]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    make_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.fixture
def hurried(monkeypatch, few_noise_levels):
    """Training is brief, evaluation is small, diffusion has few levels, and nothing downloads."""
    build_app()  # whose commands read their defaults from the true functions
    train, evaluate = anytween.train, anytween.evaluate

    def train_briefly(*args, budget=None, **options):
        parse_budget(budget or "20m")
        return train(*args, budget="100ms", **options)

    def evaluate_once(*args, **options):
        if options.get("size"):
            parse_size(options["size"])
            options["size"] = "64x48"
        return evaluate(*args, **options | {"windows": 1})

    def offline(*_, **__):
        raise ConnectionError("these tests download nothing")

    monkeypatch.setattr("anytween.training.validate.MAX_WINDOWS", 1)
    monkeypatch.setattr(anytween, "train", train_briefly)
    monkeypatch.setattr(anytween, "evaluate", evaluate_once)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)


@each([page for page in PAGES if examples(page)])
def test_a_pages_examples_work_in_order(page, inputs, hurried, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    names = {}
    for block in examples(page):
        text = block.content.replace("\\\n", " ")
        if block.info == "python":
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), names)
        elif block.info == "sh":
            for line in filter(None, text.splitlines()):
                obey(line)
        else:
            for line, *shown in map(str.splitlines, re.split(r"(?m)^\$ ", text)[1:]):
                capsys.readouterr()
                obey(line, status=int(any(said.startswith("anytween: ") for said in shown)))
                printed = "".join(capsys.readouterr()).splitlines()
                assert {*map(without_numbers, shown)} <= {*map(without_numbers, printed)}, line


@each(PAGES)
def test_no_example_hides_in_a_block_of_another_kind(page):
    for block in blocks(page):
        if block.type in ("fence", "code_block") and block.info not in LANGUAGES:
            assert not re.search(r"(?m)^(\$ |anytween[ .]|python |import )", block.content)


def obey(line, status=0):
    match words := shlex.split(line, comments=True):
        case _ if "|" in words:
            pipe(line)
        case ["anytween", *rest] if "# needs " in line or rest[0] == "studio":
            parse(rest)
        case ["anytween", *rest]:
            with pytest.raises(SystemExit) as ended:
                main(rest)
            assert ended.value.code == status, line
        case ["torchrun" | "srun", *_]:
            parse(words[words.index("anytween") + 1 :])
        case ["python", "run.py", "install", *extras]:
            assert set(extras) <= set(run.INSTALLABLE), line
        case ["python", "run.py", "test", *rest]:
            assert all((ROOT / word).exists() for word in rest if "/" in word), line
        case ["python", "run.py", *rest]:
            parse(rest)
        case ["pip", "install", project]:
            assert set(re.findall(r"\w+", project)) <= set(EXTRAS), line
        case _:
            script, *rest = (word for word in words if word != "python" and "=" not in word)
            source = (ROOT / script).read_text()
            assert all(f'"{word}"' in source for word in rest if word.startswith("--")), line


def parse(words):
    group = get_command(build_app())
    group.commands[words[0]].make_context(words[0], words[1:])


def pipe(line):
    if not (shutil.which("bash") and shutil.which("ffmpeg")):
        pytest.skip("needs bash and the ffmpeg command")
    command = f'anytween() {{ {shlex.quote(sys.executable)} -m anytween "$@"; }}; {line}'
    command = f"vspipe() {{ ffmpeg -i in.mp4 -f yuv4mpegpipe -; }}; {command}"
    subprocess.run(["bash", "-o", "pipefail", "-c", command], check=True, stdin=subprocess.DEVNULL)
    assert Path(line.split()[-1]).stat().st_size


def without_numbers(line):
    return re.sub(r"[0-9]+([-,.][0-9]+)*", "0", line)
