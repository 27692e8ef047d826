import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from narrownet.cli.main import main

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of public machines, formulas and networks, which is not part of the repository."""
    if not DATA.is_dir():
        pytest.skip("../shared/data is absent")
    return DATA


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that bad input must get."""
        assert self.status == 2, self.out + self.err
        (line,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        return line


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NARROWNET_TRACEBACK", "1")

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit:
            status = exit.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def dask_cluster():
    """A real scheduler and two one-thread worker processes, on loopback."""
    from distributed import LocalCluster

    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback) as cluster:
        yield cluster


@pytest.fixture
def scheduler(dask_cluster):
    """The address of that scheduler."""
    return dask_cluster.scheduler_address


@pytest.fixture
def only_enumeration(monkeypatch):
    """Leave the exact search alone in the table of methods."""
    from narrownet.verifier import methods

    (method,) = (method for method in methods.METHODS if method.name == "enumeration")
    monkeypatch.setattr(methods, "METHODS", (method._replace(role=lambda _: methods.Role.LEADS),))
