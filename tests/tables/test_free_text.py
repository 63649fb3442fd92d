"""Free text: one score for each text, fitted out of fold."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from diwift_dist import DIWIFTClassifier, load
from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.review.rules import Range
from diwift_dist.storage import Location
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.ingest import text_scores
from diwift_dist.tables.ingest.from_files import ingest, open_dataset
from diwift_dist.tables.kinds.free_text import hashed
from diwift_dist.tables.limits import MAX_TEXT_CHARACTERS

ENGLISH = ("paid", "overdue", "moved"), [f"w{number}x" for number in range(60)], " "
CHINESE = ("按时", "逾期", "搬家"), [chr(0x4E00 + 7 * number) + chr(0x5E00 + number) for number in range(60)], ""


def notes(labels, language=ENGLISH, seed=0):
    """Each has its class's word among five idle ones."""
    (telling, idle, space), rng = language, np.random.default_rng(seed)
    return [space.join(rng.permutation([telling[label], *rng.choice(idle, 5)])) for label in labels]


def dataset(texts, y, task="classification", **given):
    X = pd.DataFrame({"note": texts, "x": np.random.default_rng(0).normal(size=len(y))})
    return dataset_from_frames(X, y, settings=DataSettings(text=("note",), task=task), **given)


def cells_of(encoder, texts):
    encoded = encoder.encode(pd.DataFrame({"note": texts}), needed=())
    encoded.refuse_bad()
    return encoded.cells[:, 0]


def auc(source):
    rows = source.shard(0)
    return roc_auc_score(rows.labels, rows.cells[:, 0])


@pytest.fixture(scope="module")
def labels():
    return np.random.default_rng(0).integers(2, size=300)


@pytest.fixture(scope="module")
def encoder(labels):
    return dataset(["Zbigniew " * (row < 9) + note for row, note in enumerate(notes(labels))], labels).encoder


@pytest.mark.parametrize("language", [ENGLISH, CHINESE])
def test_a_telling_word_is_found_with_or_without_spaces(labels, language):
    data = dataset(notes(labels, language), labels)
    assert min(auc(data.train), auc(data.valid)) > 0.98
    assert any("'note' alone nearly gives the label away" in notice for notice in data.notices)


def test_training_rows_are_not_shown_their_own_labels(labels):
    texts = notes(np.zeros(300, int))
    data = dataset(texts, labels)
    rows = data.train.shard(0)
    assert auc(data.train) < 0.58 < 0.65 < roc_auc_score(rows.labels, cells_of(data.encoder, texts)[rows.ids])


def test_nor_those_of_their_group_even_if_they_were_not_sampled(labels, monkeypatch):
    monkeypatch.setattr(text_scores, "_MOST_ROWS", 400)
    groups = np.repeat(np.arange(200), 5)
    data = dataset(np.array(notes(np.zeros(200, int)))[groups], labels[groups], groups=groups)
    assert auc(data.train) < 0.6


def test_validation_labels_do_not_reach_the_model(labels):
    held = pd.DataFrame({"note": notes(labels[:50], seed=1), "x": 0.0})
    one, other = (dataset(notes(labels), labels, X_val=held, y_val=y) for y in (labels[:50], 1 - labels[:50]))
    assert one.encoder.columns == other.encoder.columns


def test_a_common_text_has_one_score_in_training_and_after(labels):
    texts = np.where(np.arange(300) % 2, "nothing to report", notes(labels))
    data = dataset(texts, labels)
    rows = data.train.shard(0)
    assert set(rows.cells[rows.ids % 2 == 1, 0]) == set(cells_of(data.encoder, ["nothing to report"]))


def test_of_several_classes_the_score_names_the_one_that_the_text_points_to():
    y = np.arange(300) % 3
    data = dataset(notes(y), y)
    rows = data.valid.shard(0)
    np.testing.assert_array_equal(np.floor(data.encoder.columns[0].values(rows.cells[:, 0])), rows.labels)


def test_the_score_rises_with_a_skewed_number(labels):
    y = np.exp(4 * labels + np.random.default_rng(0).normal(size=300))
    rows = dataset(notes(labels), y, "regression").valid.shard(0)
    assert roc_auc_score(labels[rows.ids], rows.cells[:, 0]) > 0.98


def test_a_word_of_under_ten_rows_leaves_no_trace(encoder):
    buckets = encoder.columns[0].model.buckets
    assert not np.isin(hashed(["Zbigniew"]).indices, buckets).any()
    assert np.isin(hashed(["overdue"]).indices, buckets).all()


def test_a_text_has_the_same_cell_alone_in_a_table_and_after_saving(encoder):
    texts = ["overdue w1x", "OVERDUE\n  w1x ", "paid " * 19_000, "never seen \ud800", 1.5, "", " ", None]
    cells = cells_of(encoder, texts)
    assert cells[0] == cells[1] > cells[2]
    assert np.isnan(cells).tolist() == [False] * 5 + [True] * 3
    np.testing.assert_array_equal([*map(encoder.columns[0].encode_one, texts)], cells)
    for copy in (Encoder.from_json(json.loads(json.dumps(encoder.to_json()))), pickle.loads(pickle.dumps(encoder))):
        np.testing.assert_array_equal(cells_of(copy, texts), cells)


def test_a_text_past_the_limit_is_refused_without_being_quoted(encoder):
    with pytest.raises(InputError, match="Row 2, column 'note': the text has 100,001 characters, and the limit is 100"):
        cells_of(encoder, ["paid", "a" * (MAX_TEXT_CHARACTERS + 1)])


def test_a_score_is_never_shown_as_if_it_were_the_text(encoder):
    column = encoder.columns[0]
    assert column.texts([column.cell_of(0.25), np.nan]) == ["(a text scored 0.25)", "(missing)"]
    assert Range(high=column.cell_of(0.25), missing=False).phrase(column) == "is scored <= 0.25"


def test_another_models_scores_stand_in_for_its_own(encoder, labels):
    other, texts = dataset(notes(labels, seed=1), labels).encoder, notes(labels, seed=2)
    translated = encoder.translate(np.c_[cells_of(encoder, texts), np.zeros(300)], other)[:, 0]
    assert np.abs(translated - cells_of(other, texts)).mean() < 0.15


def test_too_few_texts_are_said_to_be(labels):
    data = dataset([*notes(labels[:6]), *[None] * 294], labels)
    assert any("Too few training texts of 'note'" in notice for notice in data.notices)


@pytest.mark.parametrize("language", [ENGLISH, CHINESE])
def test_text_is_read_only_when_asked_and_the_option_is_named(labels, language):
    X = pd.DataFrame({"note": notes(labels, language), "code": [f"A-{row}" for row in range(300)], "x": labels + 0.5})
    data = dataset_from_frames(X, labels)
    assert data.encoder.names == ["x"]
    assert any("are not read: 'note'. To read one, add text=['note']" in notice for notice in data.notices)


def test_a_file_is_read_alike_whatever_numbers_its_texts_hold(labels, tmp_path):
    texts = ["1,5", "1.5", "13/01/2020", "01/13/2020", *(f'{note},\n"so"' for note in notes(labels[4:]))]
    pd.DataFrame({"note": texts, "y": labels}).to_csv(tmp_path / "t.csv", index=False)
    data = DataSettings(tables=(str(tmp_path / "t.csv"),), target="y", text=("Note",))
    ingest(data, 0, Location.of(tmp_path / "data"), SerialExecutor())
    assert auc(open_dataset(Location.of(tmp_path / "data")).test) > 0.95


def test_a_model_reads_explains_and_saves_a_text_and_refuses_to_export_it(labels, tmp_path):
    X = pd.DataFrame({"note": notes(labels), "idle": notes(np.zeros(300, int), seed=1)})
    y = np.where(np.arange(300) % 10, labels, 1 - labels)
    model = DIWIFTClassifier(text=["note", "idle"], max_columns=1, settings={"effort": 0.2}).fit(X, y)
    new = X.assign(note=notes(labels, seed=2))
    assert (model.predict(new) == labels).mean() > 0.95
    model.save(tmp_path / "model")
    unread = new.assign(idle="a" * (MAX_TEXT_CHARACTERS + 1))
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(unread), model.predict_proba(new))
    assert (model.explain(new)["note"] != 0).all()
    model.report(new, labels, tmp_path / "report.html")
    for format in ("sql", "onnx"):
        with pytest.raises(InputError, match="reads 'note' as text, which cannot be exported"):
            model.export(tmp_path / "exported", format=format)
