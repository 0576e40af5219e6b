import pytest

from anytween import OptionError
from anytween.studio.form import FORMS, find_field, label_style, read_form


def test_only_the_jobs_own_options_are_taken_and_blanks_go_unsaid():
    assert read_form("retime", {"slow": " 4 ", "frames": "3", "sound": "stretch"}) == {"slow": "4"}
    typed = {"keep_all": True, "samples": "2", "crf": "20.5", "seam": "wipe", "lossless": False}
    assert read_form("loop", typed) == {"keep_all": True, "samples": 2, "seam": "wipe", "crf": 20.5}
    assert read_form("extend", {}) == {}
    assert read_form("generate", {"quality": "best"}) == {"model": "sparks"}


def test_a_bad_number_is_refused_by_its_label():
    with pytest.raises(OptionError, match=r"""^"Samples" takes a whole number, not 'two'$"""):
        read_form("loop", {"samples": "two"})


def test_only_jobs_of_one_input_take_a_part():
    assert [job for job in FORMS if "start" in FORMS[job]] == ["retime", "repair", "extend", "loop"]


def test_options_are_named_by_their_labels_wherever_a_form_has_them():
    style = label_style("loop")
    assert style("duration", None) == '"Length of the seam"'
    assert style("keep_all", True) == '"Keep every frame"'
    assert style("device", "cpu") == '"Device" cpu'
    assert style("frames", None) == 'repair\'s "Frames to rebuild"'
    assert style("axes", None) == "the command line's --axes"


def test_an_error_belongs_to_the_first_field_that_it_names():
    assert find_field("retime", '"To" 3f must lie a frame or more after "From" 5f') == "end"
    assert find_field("retime", "the input has only one frame") == ""
