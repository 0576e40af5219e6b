import json
from pathlib import Path

import pytest

from anytween import OptionError
from anytween.engines.loading import ENGINES
from anytween.errors import flag_style, keyword_style, use_option_style
from anytween.training.inputs import TrainOptions
from anytween.training.run_dir import OPTIONS_FILE, check_same_options, start_run
from anytween.training.setup import SETUPS

VERSION_1 = Path(__file__).parents[1] / "version1/npvp-tuned-training"


def resume_options(footage="in.npy", start="npvp", seed=0):
    unset = dict.fromkeys(("engine", "dataset", "size", "preset", "task", "ablation"))
    options = TrainOptions([Path(footage)], start=start, stride=1, budget=1, seed=seed, **unset)
    return options.list_resume_options()


def test_every_engine_has_a_setup():
    assert list(SETUPS) == list(ENGINES)


def test_options_are_stored_as_format_version_1_stored_them(tmp_path):
    start_run(tmp_path, resume_options())
    new, old = (json.loads((folder / OPTIONS_FILE).read_text()) for folder in (tmp_path, VERSION_1))
    assert new == old


@pytest.mark.parametrize(
    ("style", "names"), [(keyword_style, "`start` and `seed`"), (flag_style, "--from and --seed")]
)
def test_changed_options_are_named_as_the_user_knows_them(style, names):
    with use_option_style(style), pytest.raises(OptionError, match=f"its footage and {names};"):
        check_same_options(VERSION_1, resume_options("other.npy", start=None, seed=1))
