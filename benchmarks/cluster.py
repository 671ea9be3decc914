"""A campaign on a head and two more machines: as a Ray job, and under a real SLURM.

Needs root, and for SLURM Debian's slurmctld, slurmd and munge. The machines are network namespaces.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import requests
from harness import create_parser, print_figures
from namespaces import add_machine, become_head, wait_until
from pymongo import MongoClient

from dft.core.files import write_private
from dft.store import Store
from dft.store.diagnosis import find_mongod
from screening.engine.cluster import LOOPBACK_ONLY
from screening.results.status import get_campaign_status

SBATCH = Path(__file__).parents[1].absolute() / "deploy/slurm/campaign.sbatch"
CAMPAIGN = "{{space: {{elements: [{elements}]}}, rounds: 2, budget: 10, workers: {workers}}}"
FEW_ELEMENTS = "H, Li, Na, K, Mg, Ca, F"
# Enough to give each machine a shard.
MANY_ELEMENTS = f"{FEW_ELEMENTS}, Sr, Ba, Al, N, O, Rb, Cs, Sc, Y, Ti, Zr, Zn, Ga, Cl"
SLURM = """
ClusterName=trial
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={directory}/munge,cred_expire=10
StateSaveLocation=/tmp/slurmctld
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdSpoolDir=/tmp/slurmd
SlurmdPidFile=/tmp/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=head,node1,node2 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


class NamespaceCluster:
    """Only `shared` is seen by all machines. It holds the token and the logs."""

    def __init__(self, shared: Path) -> None:
        self.shared, self.password, self.token = shared, secrets.token_hex(16), secrets.token_hex(32)
        self.leaked = False
        self.remote_prefixes = [add_machine(name) for name in ("node1", "node2")]
        write_private(shared / "token", self.token)
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(shared / "token")
        Path("/tmp/data").mkdir()
        options = ["--auth", "--bind_ip_all", "--dbpath", "/tmp/data", "--wiredTigerCacheSizeGB", "1"]
        self.start_process("mongod", find_mongod(), *options)
        with MongoClient("127.0.0.1", serverSelectionTimeoutMS=300_000) as client:
            client.admin.command("createUser", "trial", pwd=self.password, roles=["root"])

    def start_process(self, name: str, *command: object) -> subprocess.Popen:
        with (self.shared / f"{name}.log").open("a") as log:
            return subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, cwd="/")

    def open_database(self, name: str) -> Store:
        os.environ["HULLSCAN_MONGODB_URI"] = f"mongodb://trial:{self.password}@head/{name}?authSource=admin"
        return Store(os.environ["HULLSCAN_MONGODB_URI"])

    def check_for_secrets(self, text: object) -> None:
        self.leaked |= self.password in str(text) or self.token in str(text)

    def watch_processes(self) -> None:
        self.check_for_secrets([process.info for process in psutil.process_iter(["cmdline"])])

    def collect_figures(self, store: Store) -> dict[str, object]:
        self.check_for_secrets([list(store.db[name].find()) for name in store.db.list_collection_names()])
        subprocess.run(["hullscan", "report", "--out", "/tmp/report.html"], check=True)
        for file in [
            Path("/tmp/report.html"),
            *self.shared.glob("*.log"),
            *Path("/tmp").glob("ray_*/**/*.log"),
        ]:
            self.check_for_secrets(file.read_text(errors="replace"))
        (status,) = get_campaign_status(store)
        return {key: status[key] for key in ("state", "results", "failed")} | {"secret_seen": self.leaked}


def run_as_ray_job(cluster: NamespaceCluster) -> dict[str, object]:
    """The campaign's file and directory are in the head's /tmp, which the other two cannot see."""
    store = cluster.open_database("job")
    Path("/tmp/campaign.yaml").write_text(CAMPAIGN.format(elements=MANY_ELEMENTS, workers=1))
    node = ["env", "SLURM_CPUS_PER_TASK=1", "hullscan", "node"]
    nodes = [cluster.start_process("head", *node, "--host", "head")]
    nodes += [
        cluster.start_process("others", *prefix, *node, "--join", "head:6379")
        for prefix in cluster.remote_prefixes
    ]
    dashboard = "http://127.0.0.1:8265"

    def list_resources(kind: str) -> list[dict]:
        with suppress(requests.RequestException, KeyError):
            headers = {"Authorization": f"Bearer {cluster.token}"}
            response = requests.get(f"{dashboard}/api/v0/{kind}?detail=1", headers=headers, timeout=60).json()
            cluster.check_for_secrets(response)
            return response["data"]["result"]["result"]
        return []

    wait_until(lambda: len(list_resources("nodes")) == 3 or any(each.poll() for each in nodes))
    submit = ["env", "RAY_AUTH_MODE=token", "ray", "job", "submit", "--address", dashboard, "--no-wait", "--"]
    cluster.start_process(
        "submit", *submit, "hullscan", "run", "/tmp/campaign.yaml", "--dir", "/tmp/campaign"
    ).wait()

    def list_ended_jobs() -> list[dict]:
        cluster.watch_processes()
        time.sleep(4)
        return [job for job in list_resources("jobs") if job["type"] == "SUBMISSION" and job["end_time"]]

    (job,) = wait_until(list_ended_jobs)
    actors = [actor for actor in list_resources("actors") if actor["name"].startswith("hullscan-screen")]
    figures = {"status": job["status"], "machines_that_screened": len({actor["node_id"] for actor in actors})}
    figures["dashboard_without_token"] = requests.get(f"{dashboard}/api/v0/nodes", timeout=60).status_code
    if job["status"] != "SUCCEEDED":
        sys.exit(job["message"])
    figures |= cluster.collect_figures(store)
    for process in [child for each in nodes for child in psutil.Process(each.pid).children()] + nodes:
        with suppress(psutil.Error):
            process.terminate()
    return figures


def run_under_slurm(cluster: NamespaceCluster) -> dict[str, object]:
    """Two nodes, one CPU of each. The first time limit is cut to fall in the middle of the campaign."""
    store, shared = cluster.open_database("slurm"), cluster.shared
    (shared / "slurm.conf").write_text(SLURM.format(directory=shared))
    (shared / "campaign.yaml").write_text(CAMPAIGN.format(elements=FEW_ELEMENTS, workers=0))
    write_private(shared / "munge.key", secrets.token_hex(64))
    os.environ["SLURM_CONF"] = str(shared / "slurm.conf")
    files = [
        f"--key-file={shared}/munge.key",
        f"--socket={shared}/munge",
        "--pid-file=/tmp/m",
        "--seed-file=/tmp/s",
    ]
    cluster.start_process("munge", "munged", "--foreground", "--force", *files)
    wait_until((shared / "munge").exists)
    cluster.start_process("slurmctld", "slurmctld", "-D")
    for prefix in [[], *cluster.remote_prefixes]:
        cluster.start_process("slurmd", *prefix, "slurmd", "-D")

    def run_slurm(*command: object) -> str:
        return subprocess.check_output(list(map(str, command)), text=True, cwd=shared).strip()

    def submit_job(nodes: int, file: str) -> str:
        options = ["--parsable", f"--nodes={nodes}", "--cpus-per-task=1", f"--output={shared}/job-%j.log"]
        return run_slurm("sbatch", *options, SBATCH, file, "campaign")

    def get_job_field(job: str, name: str) -> str:
        cluster.watch_processes()
        return run_slurm("scontrol", "show", "job", job).split(f" {name}=")[1].split()[0]

    def wait_for_exit(job: str) -> int:
        wait_until(lambda: get_job_field(job, "JobState") in ("COMPLETED", "FAILED", "TIMEOUT"))
        return int(get_job_field(job, "ExitCode").split(":")[0])

    figures: dict[str, object] = {"exit_status_of_a_bad_file": wait_for_exit(submit_job(1, "missing.yaml"))}
    job = submit_job(2, "campaign.yaml")
    wait_until(lambda: store.db.calculations.find_one() or get_job_field(job, "JobState") == "FAILED")
    minutes = sum(
        int(part) * unit
        for part, unit in zip(get_job_field(job, "RunTime").split(":"), (60, 1, 0), strict=True)
    )
    run_slurm("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes + 2}")
    wait_until(
        lambda: (
            get_job_field(job, "Restarts") == "1" or get_job_field(job, "JobState") in ("COMPLETED", "FAILED")
        )
    )
    figures["calculations_done_at_the_limit"] = store.db.calculations.count_documents({"state": "done"})
    run_slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    figures |= {"exit_status": wait_for_exit(job), "restarts": int(get_job_field(job, "Restarts"))}
    hosts = {machine.split(":")[0] for machine in store.db.calculations.distinct("worker.machine")}
    return figures | {"calculated_on": sorted(hosts)} | cluster.collect_figures(store)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=["job", "slurm"])
    parser.add_argument("--logs", type=Path, help="a new directory outside /tmp in which to keep the logs")
    options = parser.parse_args()
    find_mongod()  # while there is still a network
    os.environ |= LOOPBACK_ONLY | {
        "HULLSCAN_REFERENCE": str(options.data.absolute() / "reference/mp_hull.parquet")
    }
    become_head()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temporary:
        directory = (options.logs or Path(temporary)).absolute()
        directory.mkdir(exist_ok=True)
        cluster = NamespaceCluster(directory)
        figures = {}
        for name, run_scenario in {"job": run_as_ray_job, "slurm": run_under_slurm}.items():
            if options.only in (None, name):
                figures |= {f"{name}_{key}": value for key, value in run_scenario(cluster).items()}
        print_figures(figures, options.json)
