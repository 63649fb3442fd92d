import re
import shlex

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.engine_fixtures import ROOT

RAY = re.search("^ray==(.*)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
INSTALL = 'uv pip install --system --torch-backend {} --constraint constraints.txt ".[s3]"'


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.fixture(scope="module")
def config():
    """With Ray's defaults filled in, as `ray up` sees it."""
    return prepare_config(read("cluster.yaml"))


def commands(config):
    return "\n".join(command for key, value in config.items() if key.endswith("_commands") for command in value)


def test_ray_accepts_it(config):
    validate_config(config)
    with pytest.raises(Exception, match="max_wrokers"):
        validate_config(config | {"max_wrokers": 1})


def test_it_grows_from_nothing_and_has_an_optional_gpu_group(config):
    cpu, gpu = config["available_node_types"]["cpu"], config["available_node_types"]["gpu"]
    assert cpu["min_workers"] == 0 < cpu["max_workers"] <= config["max_workers"]
    assert gpu["resources"]["GPU"] == 1
    assert gpu["max_workers"] == 0


def test_it_installs_this_package_at_the_tested_versions(config):
    images = [config["docker"]["image"], config["available_node_types"]["gpu"]["docker"]["worker_image"]]
    assert all(image.startswith(f"rayproject/ray:{RAY}-py311") for image in images)
    assert set(re.findall("uv pip install .*", commands(config))) == {INSTALL.format("cpu")}
    assert re.findall("uv pip install .*", commands(config["available_node_types"]["gpu"])) == [INSTALL.format("cu130")]
    assert all("ImageId" in kind["node_config"] for kind in config["available_node_types"].values())
    assert f"FROM rayproject/ray:{RAY}-py311" in (ROOT / "Dockerfile").read_text()
    assert list(config["file_mounts"].values()) == ["."]


def test_it_wants_a_token_and_keeps_the_dashboard_private(config):
    assert config["auth_mode"] == "token"
    assert re.findall(r"--dashboard-host=(\S+)", commands(config)) == ["127.0.0.1"]


def test_the_head_may_pass_on_the_role_of_every_worker(config):
    resources = {name: resource["Properties"] for name, resource in read("cluster-iam.yaml")["Resources"].items()}
    roles = {each["InstanceProfileName"]: each["Roles"][0]["Ref"] for each in resources.values() if "Roles" in each}
    role_of = {
        name: roles[kind["node_config"]["IamInstanceProfile"]["Name"]]
        for name, kind in config["available_node_types"].items()
    }
    (policy,) = resources[role_of.pop(config["head_node_type"])]["Policies"]
    passed = [each["Resource"] for each in policy["PolicyDocument"]["Statement"] if each["Action"] == "iam:PassRole"]
    assert {resource["Fn::GetAtt"][0] for resource in passed} == set(role_of.values())


@pytest.mark.slow
def test_the_roles_fit_cloudformations_schema():
    from cfnlint import lint

    template = (ROOT / "cluster-iam.yaml").read_text()
    assert lint(template) == []
    assert lint(template.replace("InstanceProfileName", "ProfileName"))


def test_the_ray_job_runs_a_real_command_that_knows_how_far_its_cluster_grows():
    from typer.main import get_command

    from diwift_dist.cli import app

    job = read("rayjob.yaml")["spec"]
    cluster, (program, command, *arguments) = job["rayClusterSpec"], shlex.split(job["entrypoint"])
    given = get_command(app).commands[command].make_context(command, arguments).params
    (group,) = cluster["workerGroupSpecs"]
    most = group["maxReplicas"] * int(group["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"])
    assert (program, list(given["assignments"])) == ("diwift", [f"engine.cpus={most}"])
    assert given["workers"] <= most
    assert (cluster["rayVersion"], cluster["authOptions"]) == (RAY, {"mode": "token"})
