import shutil

import pytest

from diwift_dist.production.retrain import retrain
from diwift_dist.storage import Location
from tests.flow_support import LENIENT, customers, retraining_settings, train_locally


@pytest.fixture(scope="session")
def first_home(brief_settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    settings = retraining_settings(brief_settings, folder, customers(700))
    assert retrain(settings, Location.of(folder / "home"), LENIENT, train_locally).outcome == "promoted"
    return folder / "home"


@pytest.fixture
def home(first_home, tmp_path):
    """A home with one promoted run."""
    return Location.of(shutil.copytree(first_home, tmp_path / "home"))
