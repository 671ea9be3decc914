import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.synthetic_campaign import fill_store
from screening.campaign.lease import hold_lease
from screening.results.status import get_campaign_status


def mark_failed(store, results, reason):
    for result in results:
        change = {"state": "failed", "reason": reason.format(**result)}
        store.db.calculations.update_one({"_id": result["calculation"]}, {"$set": change})


def set_state(store, state):
    store.db.campaigns.update_one({}, {"$set": {"state": state}})


def test_status_reports_counts_and_failure_reasons(store, results, hullscan):
    mark_failed(store, results[:3], "{folder}: the run did not finish")
    mark_failed(store, results[3:4], "[bold]not converged")
    finds = sum(result["e_above_hull"] <= 0.1 for result in results)

    (status,) = json.loads(hullscan("status", "--json").stdout)
    assert (status["done"], status["failed"], status["finds"], status["round"]) == (296, 4, finds, 3)
    assert [(failure["count"], failure["reason"]) for failure in status["failures"]] == [
        (3, "…: the run did not finish"),
        (1, "[bold]not converged"),
    ]
    output = hullscan("status").stdout
    assert "1 failed: [bold]not converged" in output
    assert results[3]["folder"] in output


def test_campaigns_that_share_a_store_are_counted_separately(store, results):
    mark_failed(store, fill_store(store, 30, "second")[:2], "no memory")
    counts = {
        row["campaign"]: (row["done"], row["failed"], len(row["failures"]))
        for row in get_campaign_status(store)
    }
    assert counts == {"synthetic": (300, 0, 0), "second": (28, 2, 1)}


def test_time_left_includes_the_queue_and_future_rounds(store, results):
    now = datetime.now(UTC)
    for age, result in enumerate(results[:250], 1):  # one an hour
        finished = now - timedelta(hours=age)
        store.db.calculations.update_one({"_id": result["calculation"]}, {"$set": {"finished": finished}})
    waiting = {"_id": {"$in": [result["calculation"] for result in results[250:]]}}
    store.db.calculations.update_many(waiting, {"$set": {"state": "waiting", "finished": None}})
    store.db.campaigns.update_one({}, {"$set": {"state": "running", "settings.rounds": 5}})
    with hold_lease(store, "synthetic"):
        (status,) = get_campaign_status(store)
    assert status["seconds_left"] / 3600 == pytest.approx(50 + 2 * 100, rel=0.01)


def test_a_campaign_without_a_current_lease_is_interrupted(store, results):
    set_state(store, "running")
    assert get_campaign_status(store)[0]["state"] == "interrupted"
    store.leases.upsert_documents([{"_id": "synthetic", "seen": datetime.now(UTC) - timedelta(minutes=5)}])
    assert get_campaign_status(store)[0]["state"] == "interrupted"


def test_watch_follows_a_campaign_to_its_end(store, results, monkeypatch):
    set_state(store, "running")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    command = [sys.executable, "-m", "screening", "status", "--watch"]
    with (
        hold_lease(store, "synthetic"),
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch,
    ):
        try:
            assert any("time left" in line for line in watch.stdout)
        finally:
            set_state(store, "finished")
        assert "(finished)" in watch.stdout.read()
    assert watch.returncode == 0


def test_a_directory_without_a_campaign_is_rejected_and_not_created(hullscan, tmp_path, monkeypatch):
    monkeypatch.delenv("HULLSCAN_MONGODB_URI", raising=False)
    assert "holds no campaign" in hullscan("status", "--dir", "elsewhere", status=2).stderr
    assert not list(tmp_path.iterdir())
