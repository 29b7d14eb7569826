import json
from dataclasses import dataclass

import pytest

from pm_mle.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code in (0, 1), self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def estimates(self):
        return {label: row["estimate"] for label, row in self.json["parameters"].items()}

    @property
    def refusal(self):
        """The message for bad input, which is one line and all that is printed."""
        assert (self.code, self.out, self.err.count("\n")) == (2, "", 1), self.err or self.out
        return self.err


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run the command in an empty folder, without the seconds that a new process takes."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return run
