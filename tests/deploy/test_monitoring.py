"""From the store through Ray to a real Prometheus, which receives Grafana's queries."""

import json
import subprocess
import time
from contextlib import suppress

import pytest
import requests

from benchmarks.synthetic_campaign import fill_store
from dft.processes.launch import build_supervised_command
from dft.processes.programs import provision_packages
from screening.engine.cluster import ray_cluster
from screening.results.metrics import publish_metrics


def query_prometheus(address, panel):
    expression = panel["targets"][0]["expr"].replace("$campaign", ".*")
    with suppress(requests.RequestException), requests.Session() as session:  # it may still be starting
        session.trust_env = False
        response = session.get(
            f"http://{address}/api/v1/query", params={"query": expression}, timeout=60
        ).json()
        return sorted(float(series["value"][1]) for series in response["data"]["result"])
    return []


def test_every_panel_query_returns_the_expected_values(
    store, deploy_directory, find_free_port, tmp_path, monkeypatch
):
    results = fill_store(store, 30, 'a "quoted" name')
    store.db.rounds.update_many({}, {"$set": {"expected_finds_left": 12.5}})
    for state in ["waiting"] * 4 + ["failed"]:
        store.db.calculations.update_one({"state": "done"}, {"$set": {"state": state}})
    finds = sum(result["e_above_hull"] <= 0.1 for result in results)

    port, address = find_free_port(), f"127.0.0.1:{find_free_port()}"
    monkeypatch.setenv("HULLSCAN_METRICS_PORT", str(port))
    config = (deploy_directory / "monitoring/prometheus.yml").read_text()
    (tmp_path / "prometheus.yml").write_text(config.replace(":9464", f":{port}").replace("10s", "2s"))
    command = build_supervised_command(
        [str(provision_packages("prometheus") / "bin/prometheus"), f"--web.listen-address={address}"]
    )
    panels = json.loads((deploy_directory / "monitoring/grafana-dashboard.json").read_text())["panels"]
    with ray_cluster() as cluster, subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            (tmp_path / "ray-token").symlink_to(cluster.token_file)
            deadline = time.monotonic() + 180
            while (
                not all(query_prometheus(address, panel) for panel in panels) and time.monotonic() < deadline
            ):
                publish_metrics(store, 'a "quoted" name')
                time.sleep(1)
            values = {panel["title"]: query_prometheus(address, panel) for panel in panels}
        finally:
            prometheus.terminate()

    assert values == {
        "Round": [3],
        "Finds": [finds],
        "Finds expected still": [12.5],
        "Queue depth": [4],
        "Failures": [1],
        "Time left": [0],
        "Calculations": [0, 0, 1, 4, 25],
        "Finds as a share of results": pytest.approx([finds / 30]),
        "Compounds screened a second": [5e5],
        "Model error by round (eV/atom)": pytest.approx([0.1 / 3, 0.1 / 2, 0.1]),
    }
