import re

import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.engine_fixtures import ROOT


@pytest.fixture(scope="module")
def config():
    """With Ray's defaults filled in, as `ray up` sees it."""
    return prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))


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
    assert all(image.startswith(f"rayproject/ray:{ray.__version__}-py311") for image in images)
    assert set(re.findall("pip install .*", commands(config))) == {'pip install --constraint constraints.txt ".[s3]"'}
    assert list(config["file_mounts"].values()) == ["."]


def test_it_wants_a_token_and_keeps_the_dashboard_private(config):
    assert config["auth_mode"] == "token"
    assert re.findall(r"--dashboard-host=(\S+)", commands(config)) == ["127.0.0.1"]
