import json
from dataclasses import dataclass

import pytest
from hypothesis import settings

from mixtura import datasets
from mixtura.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def iris():
    return datasets.iris().iloc[:, :4].to_numpy()


@pytest.fixture
def species():
    return datasets.iris()["Species"].to_numpy()
