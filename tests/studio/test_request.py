import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from anytween import ModelError
from anytween.api.registry import JOBS
from anytween.cli import main
from anytween.errors import use_option_style
from anytween.studio.form import label_style, read_form
from anytween.studio.request import InputFile, JobRequest, Step, find_program, format_chain
from tests.studio.footage import clip, decoded


@pytest.mark.parametrize(
    ("job", "values", "name"),
    [
        ("retime", {"fps": "30", "quality": "fast", "size": "48x32"}, "-a b-30fps.mp4"),
        (
            "retime",
            {"start": "7f", "speed": "7f=1,9f=1/2", "shutter": "90"},
            "-a b-from7f-ramp-shutter90.mp4",
        ),
        ("repair", {"frames": "3, 5", "suffix": ".mkv", "seam": "dissolve"}, "-a b-repaired.mkv"),
        ("extend", {"before": "1f", "after": "1f", "seed": "3"}, "-a b-extended.mp4"),
        ("loop", {"keep_all": True, "duration": "2f", "suffix": ".gif"}, "-a b-loop.gif"),
        ("bridge", {"duration": "2f"}, "-a b-bridged.mp4"),
        ("generate", {"duration": "2f", "prompt": "--help", "seed": "1"}, "generated.mp4"),
    ],
)
@pytest.mark.usefixtures("few_noise_levels")
def test_the_command_makes_the_same_frames(tmp_path, monkeypatch, job, values, name):
    lossless = not name.endswith(".gif")  # lossy x264 varies from run to run on AVX-512
    names = ["-a b.mp4", "it's $HOME.gif"][: JOBS[job].inputs]
    inputs = tuple(InputFile(clip(tmp_path / one), one) for one in names)
    request = JobRequest(job, inputs, read_form(job, {"lossless": lossless, **values}))
    step = Step(request, request.choose_name(request.build_clip(), ()))
    request.build_clip().save(ours := tmp_path / f"studio{step.output}", lossless=lossless)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(shlex.split(format_chain(step, [])[0]))
    assert np.array_equal(decoded(tmp_path / name), decoded(ours))


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_a_shell_reads_names_and_prompts_as_text(tmp_path):
    name, prompt = "$(echo a) `echo b`; *.mp4", 'it\'s "$HOME" && echo c'
    step = Step(JobRequest("loop", (InputFile(tmp_path, name),), {"prompt": prompt}), "-o")
    script, _ = format_chain(step, ["printf", "%s\\n"])
    words = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).splitlines()
    assert words == ["loop", name, "--prompt", prompt, "-o", "./-o"]


def test_two_uploads_of_one_name_are_told_apart_and_one_used_twice_is_not():
    one, other = (InputFile(Path(f"{n}/a.mp4"), "a.mp4", number=n) for n in (1, 2))
    assert format_chain(Step(JobRequest("bridge", (one, other), {}), "b.mp4"), []) == (
        "bridge a.mp4 a-2.mp4 -o b.mp4",
        ["Two files are called a.mp4: save the later upload as a-2.mp4."],
    )
    swapped = Step(JobRequest("bridge", (other, one), {}), "b.mp4")
    assert format_chain(swapped, [])[0] == "bridge a-2.mp4 a.mp4 -o b.mp4"
    mended = InputFile(Path("3/b.mp4"), "b.mp4", Step(JobRequest("repair", (other,), {}), "b.mp4"))
    assert format_chain(Step(JobRequest("bridge", (mended, mended), {}), "c.mp4"), []) == (
        "repair a.mp4 -o b.mp4 &&\nbridge b.mp4 b.mp4 -o c.mp4",
        [],
    )


def test_a_second_result_gets_a_name_of_its_own(tmp_path):
    request = JobRequest("loop", (InputFile(clip(tmp_path / "a.mp4"), "a.mp4"),), {})
    assert request.choose_name(request.build_clip(), {"a-loop.mp4"}) == "a-loop-2.mp4"


def test_the_program_is_named_briefly_only_if_the_path_leads_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setenv("PATH", "")
    assert find_program() == [sys.executable, "-m", "anytween"]
    (tmp_path / "anytween").touch(0o755)
    assert find_program() == [str(tmp_path / "anytween")]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_program() == ["anytween"]


def test_generates_advice_on_size_has_one_way_out(tmp_path):
    request = JobRequest("generate", (), read_form("generate", {"size": "640x360"}))
    with use_option_style(label_style("generate")), pytest.raises(ModelError) as refusal:
        request.build_clip().save(tmp_path / "a.mp4")
    assert str(refusal.value) == 'this model takes 32x32 frames; use "Size" 32x32'
