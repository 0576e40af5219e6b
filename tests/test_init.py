import anytween


def test_every_public_name_is_found_and_no_other():
    assert [getattr(anytween, name).__name__ for name in anytween.__all__] == anytween.__all__
    assert {*anytween.__all__} <= {*dir(anytween)} and not hasattr(anytween, "save_sample")
