import subprocess
import sys


def test_the_command_line_starts_without_the_libraries_that_take_seconds_to_load():
    heavy = {"pandas", "pyarrow", "sklearn", "torch", "ray", "prefect"}
    code = f"import sys, diwift_dist.cli; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
