"""Expected values: scipy.stats distribution functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pm_mle.families.links import LINKS

LAWS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


@given(st.sampled_from(list(LAWS)), st.floats(-300, 300))
def test_losses_and_their_derivatives_far_into_the_tails(name, eta):
    link, law = LINKS[name], LAWS[name]
    points = eta + np.array([-1e-5, 0, 1e-5])
    for side, expected in ((link.success, law.logcdf), (link.failure, law.logsf)):
        with np.errstate(all="ignore"):
            loss, slope, bend = side(points)
            assert loss[1] == pytest.approx(-expected(eta), rel=1e-12, abs=1e-15)
        assert slope[1] == pytest.approx((loss[2] - loss[0]) / 2e-5, rel=1e-5, abs=1e-9)
        assert bend[1] == pytest.approx((slope[2] - slope[0]) / 2e-5, rel=1e-5, abs=1e-8)
