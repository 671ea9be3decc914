import ipaddress
import json
import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest
import ray

from dft.calculators.potential import Potential
from screening.cluster.resources import count_allocated_cpus
from screening.engine.cluster import ray_cluster
from screening.engine.relax import relax_candidates
from screening.engine.scorer import Scorer
from screening.engine.screen import screen

OWNER = """
import json, sys
from screening.engine.cluster import ray_cluster
with ray_cluster() as cluster:
    print(json.dumps(vars(cluster), default=str), flush=True)
    sys.stdin.read()
"""


def test_the_allocation_bounds_the_cpus(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert count_allocated_cpus() == 1
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4096")
    assert count_allocated_cpus() <= len(os.sched_getaffinity(0))


def test_actors_kept_on_one_cluster_are_not_used_on_the_next(build_small_space, tiny_model):
    """As when a notebook runs two campaigns."""
    tables = []
    for _ in range(2):
        with ray_cluster(dashboard=False):
            tables.append(
                screen(build_small_space(5), tiny_model, cutoff=9, actors=1, keep_actors=True).table
            )
            # At Ray's default niceness of 15, other processes starve the actors.
            assert ray.get(ray.remote(num_cpus=0)(lambda: os.nice(0)).remote()) == os.nice(0)
    assert len(tables[0]) == 120
    assert tables[0].equals(tables[1])


def test_a_cluster_from_its_start_to_its_owners_death(
    tmp_path, monkeypatch, build_small_space, tiny_model, synthetic_hull
):
    """One test, because Ray is slow to start."""
    long_directory = tmp_path / ("scratch" * 9)
    long_directory.mkdir()
    environment = os.environ | {"TMPDIR": str(long_directory)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], env=environment, **pipes) as owner:
        cluster = json.loads(owner.stdout.readline())
        assert_private(cluster, psutil.Process(owner.pid).children(recursive=True))

        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", cluster["token_file"])
        with ray_cluster(cluster["address"]):
            space = build_small_space(12)
            assert_any_number_of_actors_agree(partial(screen, space, tiny_model, synthetic_hull, cutoff=9))
            relax = partial(relax_candidates, space, [7, 3], Potential(model="7net-l3i5"))
            assert relax(actors=1, keep_actors=True).equals(relax(actors=0))
            # Some actors are also replaced after their maximum number of tasks.
            monkeypatch.setattr("screening.engine.actors.MAX_TASKS_PER_ACTOR", 2)
            assert_a_death_costs_one_task(partial(Scorer, space, tiny_model, None), tmp_path)

        started = psutil.Process(owner.pid).children(recursive=True)
        (supervisor,) = [process for process in started if is_running(process, "--session=")]
        options = dict(argument.partition("=")[::2] for argument in supervisor.cmdline())
        directory = Path(options["--session"])
        assert directory.exists()
        owner.kill()
    deadline = time.monotonic() + 45  # Ray's own agents would stay for 60 s
    while left := [process for process in started if is_running(process, "")]:
        assert time.monotonic() < deadline, left
        time.sleep(0.1)
    assert not directory.exists()


def is_running(process, program):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE and program in " ".join(process.cmdline())


def assert_private(cluster, processes):
    ends = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            ends += [end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end]
    assert ends
    assert all(ipaddress.ip_address(end.removeprefix("::ffff:")).is_loopback for end in ends)

    token, url = Path(cluster["token_file"]), f"{cluster['dashboard']}/api/jobs/"
    assert token.stat().st_mode & 0o077 == 0
    browser = build_opener(ProxyHandler({}))
    with pytest.raises(HTTPError, match="401"):
        browser.open(url, timeout=60)
    with browser.open(
        Request(url, headers={"Authorization": f"Bearer {token.read_text()}"}), timeout=60
    ) as page:
        assert page.status == 200


def assert_any_number_of_actors_agree(run):
    import ray

    on_threads = run(actors=0).table
    assert run(actors=1, keep_actors=True).table.equals(on_threads)
    (name,) = ray.util.list_named_actors()
    assert name.startswith("hullscan-screen-")
    assert run(actors=2, keep_actors=True).table.equals(on_threads)


def assert_a_death_costs_one_task(make_scorer, directory):
    from screening.engine.actors import ActorPool

    def task(number, scorer):
        with (directory / "runs").open("a") as log:
            log.write(f"{number}\n")
        if number == 2 and not (directory / "died").exists():
            (directory / "died").touch()
            os.kill(os.getpid(), 9)
        return number

    task.__module__ = "__main__"  # the actors cannot import this file, so it travels by value
    with closing(ActorPool(make_scorer, 2, 2, keep=False)) as actors:
        results = dict(actors.run({str(number): partial(task, number) for number in range(5)}))
    assert results == {str(number): number for number in range(5)}
    assert sorted((directory / "runs").read_text().split()) == ["0", "1", "2", "2", "3", "4"]
