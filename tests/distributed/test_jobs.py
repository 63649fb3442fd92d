import pytest

from diwift_dist.cli.submit import submit
from diwift_dist.errors import EngineError, InputError
from tests.distributed.support import free_port


def test_a_dashboard_that_does_not_answer_is_named():
    closed = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(EngineError, match=f"No Ray dashboard answers at {closed}"):
        submit(["run"], closed)


def test_a_dashboard_must_be_a_web_address():
    with pytest.raises(InputError, match="must be an http"):
        submit(["run"], f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize("out", [["--out", "runs/a"], ["--out=runs/a"]])
def test_a_run_folder_inside_the_uploaded_copy_is_refused(tmp_path, out):
    with pytest.raises(InputError, match="runs/a would lie in the uploaded copy"):
        submit(["run", "table.csv", *out], f"http://127.0.0.1:{free_port()}", working_dir=tmp_path)
