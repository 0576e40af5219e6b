from functools import cache

import pytest

from tests.engines.diffusion.pretrained import tiny


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives the folder of a tiny model, by name."""

    @cache
    def folder(name):
        path = tmp_path_factory.mktemp(name)
        if name == "videocrafter":
            tiny.save_videocrafter(path)
        else:
            tiny.wan_pipeline(name).save_pretrained(path)
        return path

    return folder
