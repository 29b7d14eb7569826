"""Writes the files of a new format version: ``python -m tests.storage.make_fixtures``.

Those of a released version are never written again, since later releases must open them.
"""

from pathlib import Path

import pymc as pm

import pm_mle as mle
from models import endometrial
from pm_mle.storage.netcdf import FORMAT_VERSION
from tests.references import table
from tests.support import quiet_fit

if __name__ == "__main__":
    folder = Path(__file__).parent / f"version_{FORMAT_VERSION}"
    folder.mkdir()
    priors = {"age": pm.Normal.dist(0, 20), "sigma": pm.HalfNormal.dist(1000)}
    fit = mle.fit(mle.gaussian("bwt ~ age + lwt + race * smoke", table("birthwt"), priors=priors))
    idata = mle.sample(fit, draws=100, chains=2, random_seed=1, progressbar=False)
    mle.save(fit, folder / "birthwt.nc", idata=idata.drop_nodes("log_likelihood", errors="ignore"))
    mle.save(quiet_fit(endometrial.build(), cov_type="observed"), folder / "endometrial.nc")
