import sys

import numba
import numpy as np
import pytest
from nerfstudio.viewer_legacy.server.viewer_utils import SetTrace

from nerfstudio_onthego.plugin.uninterrupted import uninterrupted


def test_a_kernel_that_returns_an_array_survives_the_viewers_interrupt():
    kernel = numba.njit(lambda: np.ones(2))
    kernel()

    def interrupt(frame, event, arg):
        if "numba" in frame.f_code.co_filename:
            raise KeyError

    with pytest.raises((SystemError, KeyError)), SetTrace(interrupt):
        kernel()
    with SetTrace(interrupt):
        assert uninterrupted()(kernel)().sum() == 2
        assert sys.gettrace() is interrupt
