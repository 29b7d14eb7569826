"""Writes bambi_draws.nc: Bambi's own draws, which take too long to compile in a test."""

from pathlib import Path

import bambi as bmb
import pandas as pd

HERE = Path(__file__).parent
model = bmb.Model("distance ~ age + Sex + (1 | Subject)", pd.read_csv(HERE / "orthodont.csv"))
idata = model.fit(draws=100, chains=2, cores=1, random_seed=1)
idata["sample_stats"] = idata["sample_stats"].dataset[["lp", "diverging"]]
idata.to_netcdf(HERE / "bambi_draws.nc")
