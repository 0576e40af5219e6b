import shlex
import shutil
import subprocess

import numpy as np
import pytest

from anytween.cli import main
from anytween.studio import form
from anytween.studio.form import JobRequest, Upload
from tests.studio.footage import clip, decoded


def filled(job, **changes):
    values = tuple(changes.get(field.keyword, field.initial) for field in form.FIELDS)
    return form.read_form(job, values)


def test_only_the_jobs_own_options_are_taken_and_defaults_go_unsaid():
    assert filled("retime", slow=" 4 ", frames="3", seed=None) == {"fps": "2x", "slow": "4"}
    assert filled("loop") == {}
    assert filled("generate", quality="best") == {"duration": "16f", "model": "sparks"}


@pytest.mark.parametrize(
    ("job", "changes", "name"),
    [
        ("retime", {"fps": "30", "quality": "fast", "size": "48x32"}, "-a b-30fps.mp4"),
        ("repair", {"frames": "3, 5", "suffix": ".mkv"}, "-a b-repaired.mkv"),
        ("extend", {"before": "1f", "after": "1f", "seed": 3}, "-a b-extended.mp4"),
        ("loop", {"keep_all": True, "duration": "2f", "suffix": ".gif"}, "-a b-loop.gif"),
        ("bridge", {"duration": "2f"}, "-a b-bridged.mp4"),
        ("generate", {"duration": "2f", "prompt": "--help", "seed": 1}, "generated.mp4"),
    ],
)
def test_the_command_makes_the_same_frames(tmp_path, monkeypatch, job, changes, name):
    lossless = not name.endswith(".gif")  # lossy x264 varies from run to run on AVX-512
    names = ["-a b.mp4", "it's $HOME.gif"][: form.JOBS[job].inputs]
    uploads = tuple(Upload(clip(tmp_path / one), one) for one in names)
    request = JobRequest(job, uploads, filled(job, lossless=lossless, **changes))
    (tmp_path / "studio").mkdir()
    output = request.choose_output(request.build_clip(), tmp_path / "studio")
    request.build_clip().save(output, lossless=lossless)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(shlex.split(request.format_command(output))[1:])
    assert np.array_equal(decoded(tmp_path / name), decoded(output))


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_a_shell_reads_names_and_prompts_as_text(tmp_path):
    name, prompt = "$(echo a) `echo b`; *.mp4", 'it\'s "$HOME" && echo c'
    request = JobRequest("loop", (Upload(tmp_path, name),), {"prompt": prompt})
    script = 'anytween() { printf "%s\\n" "$@"; }; ' + request.format_command(tmp_path / "-o")
    words = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).splitlines()
    assert words == ["loop", name, "--prompt", prompt, "-o", "./-o"]


def test_generate_with_a_blank_length_makes_16_frames(tmp_path):
    request = JobRequest("generate", (), filled("generate", duration=""))
    assert "duration" not in request.options
    assert request.build_clip().save(tmp_path / "out.npy").frames == 16


def test_options_are_named_by_their_labels_or_else_as_the_command_lines():
    style = form.label_style("loop")
    assert style("duration", None) == '"Length of the seam"'
    assert style("keep_all", True) == '"Keep every frame"'
    assert style("model", "default") == '"Model" default'
    assert style("device", "cpu") == "the command line's --device cpu"
