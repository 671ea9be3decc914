"""What cannot be run without a cluster or a container engine is checked against its schemas."""

import json
import os
import subprocess
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from dft.processes.programs import provision_packages


@pytest.fixture
def manifests(deploy_directory):
    return [
        each
        for file in (deploy_directory / "kubernetes").glob("*.yaml")
        for each in YAML(typ="safe").load_all(file)
    ]


@pytest.fixture
def job(manifests):
    return next(manifest for manifest in manifests if manifest["kind"] == "RayJob")


def test_kubernetes_resources_and_rays_pods_meet_the_strict_schemas(manifests, job):
    cluster = job["spec"]["rayClusterSpec"]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}} | group["template"]
        for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    ]
    for resource in [*pods, *(manifest for manifest in manifests if manifest is not job)]:
        kubernetes_validate.validate(resource, "1.34", strict=True)
    assert cluster["authOptions"] == {"mode": "token"}
    database = next(manifest for manifest in manifests if manifest["kind"] == "StatefulSet")
    assert "--auth" in database["spec"]["template"]["spec"]["containers"][0]["args"]


@pytest.mark.skipif(
    "KUBERAY_CRD" not in os.environ, reason="needs KUBERAY_CRD, KubeRay's ray.io_rayjobs.yaml"
)
def test_the_ray_job_meets_kuberays_schema(job):
    def forbid_extra_properties(schema):
        return schema | {"additionalProperties": False} if "properties" in schema else schema

    versions = YAML(typ="safe").load(Path(os.environ["KUBERAY_CRD"]))["spec"]["versions"]
    (schema,) = (version["schema"]["openAPIV3Schema"] for version in versions if version["name"] == "v1")
    jsonschema.Draft4Validator(json.loads(json.dumps(schema), object_hook=forbid_extra_properties)).validate(
        job
    )


def test_compose_accepts_its_file_and_needs_a_password(deploy_directory, tmp_path):
    program = provision_packages("docker-compose") / "bin/docker-compose"
    command = [program, "-f", deploy_directory / "compose.yaml", "config", "--format", "json"]
    environment = {"CAMPAIGN_FOLDER": str(tmp_path), "HOME": str(tmp_path)}
    assert (
        "GRAFANA_PASSWORD" in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    )

    config = subprocess.check_output(command, env=environment | {"GRAFANA_PASSWORD": "chosen"})
    services = json.loads(config)["services"]
    mounts = [
        mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"
    ]
    assert all(Path(mount["source"]).exists() for mount in mounts)
    build = services["hullscan"]["build"]
    lines = Path(build["context"], build["dockerfile"]).read_text().splitlines()
    copied = [name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]]
    assert copied
    assert all(Path(build["context"], name).exists() for name in copied)
