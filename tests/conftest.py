import json
import os
import shlex
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import settings

from dft.core.crystal import Crystal
from dft.core.elements import NUMBERS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
for variable in ("HULLSCAN_REFERENCE", "HULLSCAN_MONGODB_URI", "RAY_ADDRESS"):
    os.environ.pop(variable, None)
os.environ["HULLSCAN_OFFLINE"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests already run side by side

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
os.environ["HULLSCAN_WEIGHTS_DIRECTORY"] = str(SHARED_DATA / "potentials")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public DFT data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def hullscan(tmp_path):
    """Run the real command in the test's directory, and check its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "screening", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def server_uri(tmp_path_factory):
    from dft.store.server import run_local_server

    with run_local_server(tmp_path_factory.mktemp("mongodb")) as uri:
        yield uri


@pytest.fixture
def store(server_uri):
    """An empty database on a real mongod."""
    from dft.store import Store

    with Store(server_uri) as store:
        yield store
        for name in store.db.list_collection_names():
            store.db.drop_collection(name)


POTCARS = {
    **dict.fromkeys(("K_sv", "Mg_pv", "Fe_pv", "Ag", "La"), "06Sep2000"),
    **dict.fromkeys(("F", "O"), "08Apr2002"),
    **dict.fromkeys(("Si", "Na_pv"), "05Jan2001"),
    **{"H": "15Jun2001", "V_pv": "07Sep2000", "Li_sv": "23Jan2001"},
}


@pytest.fixture
def perovskite():
    def build(sites="K Mg F H", c_over_a=1.0, a=4.0):
        first, second, third, fourth = (NUMBERS[symbol] for symbol in sites.split())
        coords = np.array([[0, 0, 0], [1, 1, 1], [1, 0, 1], [0, 1, 1], [1, 1, 0]]) / 2
        return Crystal(np.diag([a, a, a * c_over_a]), np.array([first, second, third, third, fourth]), coords)

    return build


@pytest.fixture
def wait_until():
    def wait(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"timed out after {seconds} s"
            time.sleep(0.05)
        return result

    return wait


@pytest.fixture
def have_exited():
    def check_exited(*pids):
        for pid in pids:
            try:
                if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    return False
            except psutil.NoSuchProcess:
                continue
        return True

    return check_exited


class FakeVasp:
    """Creates calculators whose VASP executes a list of actions, and records its calls."""

    def __init__(self, directory):
        self.plan = directory / "the plan.json"
        self.potcars = directory / "pot cars"
        for name, date in POTCARS.items():
            (self.potcars / name).mkdir(parents=True)
            (self.potcars / name / "POTCAR").write_text(
                f" PAW_PBE {name} {date}\n 1.0\n parameters from PSCTR are:\n"
                f" VRHFIN ={name.split('_')[0]}:\n LEXCH = PE\n"
                f" TITEL = PAW_PBE {name} {date}\n ZVAL = 1.0\n"
                " END of PSCTR-controll parameters\n 1.0 2.0\n End of Dataset\n"
            )

    def __call__(self, *actions, **settings):
        from dft.calculators.vasp import Vasp

        self.plan.write_text(json.dumps(actions or [{}], default=str))
        program = [sys.executable, "-S", str(Path(__file__).with_name("fake_vasp.py")), str(self.plan)]
        return Vasp(
            **{"command": shlex.join(program), "potcars": self.potcars, "pre_relax": False} | settings
        )

    @property
    def calls(self):
        file = Path(f"{self.plan}.calls")
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def cell_length(self, call):
        return float(self.calls[call]["poscar"].splitlines()[2].split()[0])


@pytest.fixture
def fake_vasp(tmp_path):
    warnings.filterwarnings("ignore", message="POTCAR data with symbol|No POTCAR file|.*unconverged VASP run")
    return FakeVasp(tmp_path)
