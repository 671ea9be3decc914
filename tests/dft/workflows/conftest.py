import pytest

from dft.calculators.replay import Replay
from dft.workflows import Queue
from dft.workflows.attempt import WorkerContext
from dft.workflows.worker import run_worker


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "a campaign"


@pytest.fixture
def queue(store, directory):
    return Queue(store, directory)


@pytest.fixture
def run_jobs(store, directory):
    """A worker in the test's own process, until the queue is empty."""
    return lambda **options: run_worker(store, WorkerContext(directory), **options)


@pytest.fixture
def calculation(store):
    """The only calculation's document, as it is now."""

    def get_only_document():
        (document,) = store.db.calculations.find()
        return document

    return get_only_document


@pytest.fixture
def replay(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("A,B,C,D,e_form\nK,Mg,F,H,-2.0\nNa,Mg,F,H,-1.9\nLi,Mg,F,H,-1.8\n")
    return Replay(table=table, sites=["A", "B", "C C", "D"])
