import pandas as pd
import pyarrow as pa
import pytest

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.io.files import open_table, table_writer
from diwift_dist.tables.io.formats import OUTPUTS


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.parquet"])
def test_pieces_make_one_table(name, tmp_path):
    frame = pd.DataFrame({"x": [0.1, -1 / 3, 3e-30], "text": ['say "a, b"', "two\nlines", "<=50K"]})
    with table_writer(Location.of(tmp_path / "new" / name)) as writer:
        writer.write(frame[:1])
        writer.write(frame[1:])
    (path,) = (tmp_path / "new").iterdir()
    options = {"sep": "\t" if "tsv" in name else ","}
    pd.testing.assert_frame_equal(pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, **options), frame)


def test_formulas_stay_text(tmp_path):
    formulas, others = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx"], ["-5", "+1.5", "a=b", "-"]
    with table_writer(Location.of(tmp_path / "a.csv")) as writer:
        writer.write(pd.DataFrame({"=name": formulas + others}))
    assert pd.read_csv(tmp_path / "a.csv")["'=name"].tolist() == [f"'{text}" for text in formulas] + others


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail_midway():
        with table_writer(Location.of(tmp_path / "a.parquet")) as writer:
            writer.write(pd.DataFrame({"x": [1]}))
            writer.write(pd.DataFrame({"x": ["one"]}))

    (tmp_path / "a.parquet").write_text("old")
    with pytest.raises(InputError, match="changes its type"):
        fail_midway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("ending", OUTPUTS)
def test_every_output_is_read_again_by_its_content_alone(tmp_path, ending):
    table = pa.table({"name": ["ann", "b,b"], "job": ["clerk", "chef"]})
    with table_writer(Location.of(str(tmp_path / f"out{ending}"))) as writer:
        writer.write(table)
    (file,) = open_table(str((tmp_path / f"out{ending}").rename(tmp_path / "unnamed")), DataSettings(), ["name"])
    (block,) = file.blocks({name: at for at, name in enumerate(file.names)})
    assert block.table.to_pydict() == table.to_pydict()
