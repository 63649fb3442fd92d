import pytest

from tests.test_docs import LIVE, run_blocks


@pytest.mark.engine
def test_the_manuals_loop_fits_serves_logs_retrains_and_promotes(prefect_client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    try:
        run_blocks(LIVE, names)
    finally:
        if "service" in names:
            names["service"].kill()
    assert names["log"]["diwift_explored"].dropna().unique().tolist() == [0.1]
