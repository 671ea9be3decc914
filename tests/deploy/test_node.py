"""`hullscan node` on loopback. benchmarks/cluster.py runs it between machines and under SLURM."""

import json
import socket
import subprocess
import sys

import psutil

COUNT_AND_FAIL = """
import json, ray
from screening.engine.cluster import ray_cluster
with ray_cluster():
    print(json.dumps([node["Resources"]["CPU"] for node in ray.nodes()]))
raise SystemExit(7)
"""


def test_a_command_runs_on_the_joined_nodes_and_its_exit_status_is_returned(
    hullscan, find_free_port, monkeypatch
):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    port = find_free_port()
    with subprocess.Popen(
        [sys.executable, "-m", "screening", "node", "--join", f"localhost:{port}"]
    ) as second_node:
        try:
            completed = hullscan(
                "node", "--port", port, "--nodes", 2, "--", sys.executable, "-c", COUNT_AND_FAIL, status=7
            )
            children = psutil.Process(second_node.pid).children(recursive=True)
        finally:
            second_node.terminate()
    assert json.loads(completed.stdout) == [1, 1]
    assert children
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(children, 5)[1])


def test_bad_addresses_and_commands_are_rejected_before_ray_starts(hullscan):
    assert "HOST:PORT" in hullscan("node", "--join", "localhost", status=2).stderr
    assert "no such command" in hullscan("node", "--", "hulscan", "run", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        assert "in use" in hullscan("node", "--port", occupied.getsockname()[1], status=2).stderr
