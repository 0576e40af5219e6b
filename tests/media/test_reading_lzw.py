"""LZW stacks, which OpenCV decodes unless imagecodecs is installed."""

import os
from importlib.util import find_spec

import cv2
import numpy as np
import pytest

from anytween import InputError
from anytween.media import open_source
from tests.media.footage import pan

LZW = [cv2.IMWRITE_TIFF_COMPRESSION, 5, cv2.IMWRITE_TIFF_ROWSPERSTRIP, 16]


def test_every_page_is_exact(tmp_path):
    cv2.imwritemulti(str(path := tmp_path / "in.tif"), list(pan()[..., ::-1]), LZW)
    frames = [shown.frame.to_array() for shown in open_source(path).frames(print)]
    np.testing.assert_array_equal(frames, pan())


@pytest.mark.skipif(bool(find_spec("imagecodecs")), reason="tifffile then decodes LZW itself")
def test_a_file_that_shrinks_while_a_page_is_decoded(tmp_path, monkeypatch):
    cv2.imwritemulti(str(path := tmp_path / "in.tif"), list(pan(6, 256, 256)), LZW)
    source, decode = open_source(path), cv2.imdecodemulti

    def shrink_and_decode(*arguments, **options):
        os.truncate(path, 0)
        return decode(*arguments, **options)

    monkeypatch.setattr(cv2, "imdecodemulti", shrink_and_decode)
    with pytest.raises(InputError, match="truncated"):
        list(source.frames(print))
