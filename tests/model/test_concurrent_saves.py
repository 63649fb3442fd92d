"""Saves beside saves and loads. A whole save is put between two steps of another, so nothing is left to luck."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from benchmarks.servers import s3_server
from diwift_dist.model.format import load_model, save_model
from diwift_dist.storage import Location
from tests.model import built

FIRST, SECOND = (built.model(seed=seed, depth=depth) for seed, depth in ((0, 1), (1, 3)))
EITHER = {FIRST.digest, SECOND.digest}
STEPS = ("read_bytes", "write_bytes", "remove", "file_times")


@pytest.fixture(scope="module")
def bucket():
    with s3_server() as new_bucket:
        yield new_bucket()


@pytest.fixture(params=["no locks", pytest.param("s3", marks=pytest.mark.engine)])
def unlockable(request, tmp_path, monkeypatch):
    if request.param == "s3":
        return request.getfixturevalue("bucket") / tmp_path.name

    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    return Location.of(tmp_path)


def interrupted(work, step, interruption):
    """Run `work`, with `interruption` before its storage call of that number. Returns whether it made so many."""
    calls = count()

    def counted(method):
        def call(*arguments):
            if next(calls) == step:
                interruption()
            return method(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in STEPS:
            patch.setattr(Location, name, counted(getattr(Location, name)))
        work()
    return next(calls) > step


def assert_one_whole_model(folder):
    assert load_model(folder).digest in EITHER
    assert len(folder.children()) == 2


def test_without_locks_a_save_may_come_between_any_two_steps_of_another(unlockable):
    def other():
        save_model(SECOND, unlockable)
        assert load_model(unlockable).digest in EITHER

    for step in count() if unlockable.is_local else (3, 6):  # on S3, before the description and before the clearing
        save_model(FIRST, unlockable)
        if not interrupted(lambda: save_model(FIRST, unlockable), step, other):
            break
        assert_one_whole_model(unlockable)
    assert step > 5


def test_a_save_may_come_between_any_two_steps_of_a_load(unlockable):
    found = []
    for step in (0, 1):
        save_model(FIRST, unlockable)
        assert interrupted(lambda: found.append(load_model(unlockable)), step, lambda: save_model(SECOND, unlockable))
    assert [model.digest for model in found] == [SECOND.digest] * 2


def die():
    raise KeyboardInterrupt


def test_a_save_that_dies_leaves_the_old_model_and_a_later_one_clears_up(unlockable, monkeypatch):
    save_model(FIRST, unlockable)
    with pytest.raises(KeyboardInterrupt):
        interrupted(lambda: save_model(SECOND, unlockable), 3, die)
    assert (load_model(unlockable).digest, len(unlockable.children())) == (FIRST.digest, 4)
    monkeypatch.setattr("diwift_dist.model.format._LONGEST_SAVE", -1)
    save_model(SECOND, unlockable)
    assert_one_whole_model(unlockable)


def test_local_saves_take_turns_beside_loads(tmp_path):
    save_model(FIRST, folder := Location.of(tmp_path))
    (tmp_path / f"weights-{'0' * 16}.safetensors").write_text("of a killed save")
    start = threading.Barrier(3)

    def keep_saving(model):
        start.wait()
        for _ in range(15):
            save_model(model, folder)

    with ThreadPoolExecutor(2) as pool:
        savers = [pool.submit(keep_saving, model) for model in (FIRST, SECOND)]
        start.wait()
        while not all(saver.done() for saver in savers):
            assert load_model(folder).digest in EITHER
    assert [saver.result() for saver in savers] == [None, None]
    assert_one_whole_model(folder)


def test_a_local_save_gives_the_same_files_each_time_and_spares_others(tmp_path):
    (tmp_path / "weights-mine.safetensors").write_text("the user's")
    save_model(FIRST, Location.of(tmp_path))
    names = sorted(os.listdir(tmp_path))
    save_model(FIRST, Location.of(tmp_path))
    assert (sorted(os.listdir(tmp_path)), len(names)) == (names, 3)
