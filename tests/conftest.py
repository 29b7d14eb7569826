import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With PM_MLE_NO_SKIPS set, as in CI, a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("PM_MLE_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, which PM_MLE_NO_SKIPS forbids: {report.longrepr}"
    return report
