"""Every model in models/ can be fitted and shown."""

from importlib import import_module

import pytest

from tests.references import ROOT
from tests.support import quiet_fit

OPTIONS = {
    "coal_mines": {"potentials": "likelihood"},
    "item_responses": {"latent": ["ability"]},
    "neural_network": {"max_iter": 5},
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "models").glob("*.py")))
def test_an_example_shows_its_estimates(name):
    fit = quiet_fit(import_module(f"models.{name}").build(), **OPTIONS.get(name, {}))
    for shown in (str(fit), fit._repr_html_()):
        assert fit.params.index[0] in shown
