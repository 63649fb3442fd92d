import os
from pathlib import Path

import pytest
from ray._common.usage import usage_lib

from diwift_dist.distributed.isolation import private_ray_environment
from diwift_dist.environment import environment


def test_environment_puts_back_what_it_found(monkeypatch):
    monkeypatch.setenv("DIWIFT_WAS_SET", "before")
    with environment({"DIWIFT_WAS_SET": "a", "DIWIFT_WAS_UNSET": "b"}):
        assert (os.environ["DIWIFT_WAS_SET"], os.environ["DIWIFT_WAS_UNSET"]) == ("a", "b")
    assert os.environ["DIWIFT_WAS_SET"] == "before"
    assert "DIWIFT_WAS_UNSET" not in os.environ


def test_the_private_home_keeps_ray_from_asking_which_cloud_it_is_on(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(True))
    with private_ray_environment() as private, environment(private):
        usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))
        assert not usage_lib.usage_stats_enabled()
    assert not asked
    usage_lib.get_cluster_config_to_report(str(tmp_path / "absent.yaml"))
    assert asked, "this Ray no longer asks, so the private home may be needless"


def test_the_private_home_shows_the_users_credentials_but_not_their_ray_token(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in (".aws/credentials", ".ray/auth_token"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("theirs")
    with private_ray_environment() as private:
        home = Path(private["HOME"])
        assert (home / ".aws/credentials").read_text() == "theirs"
        assert not (home / ".ray").exists()
    assert not home.exists()
    assert (tmp_path / ".aws/credentials").read_text() == "theirs"


@pytest.mark.engine
def test_the_embedded_cluster_runs_with_the_private_environment(ray_executor):
    home, mode, cluster = ray_executor.map(os.getenv, ["HOME", "RAY_AUTH_MODE", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"])
    assert Path(home, "ray_bootstrap_config.yaml").read_text() == "{}"
    assert home != os.environ["HOME"]
    assert (mode, cluster) == ("token", "0")
