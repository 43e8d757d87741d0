"""Preparing once, and knowing when to do it again."""

import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from tests.data.original_files import (
    cifar10_files,
    cifar_examples,
    examples,
    idx_files,
    offline,  # noqa: F401
    pairs,
    snapshot,
    write,
)
from tfdist.cli.data_command import data as data_command
from tfdist.data.prepare import find_prepared, prepare_dataset
from tfdist.util.errors import InputError, TfdistError


@pytest.fixture
def originals(tmp_path):
    return write(tmp_path / "my data", idx_files())


def prepare(data_dir, name="mnist"):
    return prepare_dataset(name, data_dir, print)


def test_arrays_and_statistics(tmp_path):
    data = prepare(write(tmp_path / "in", cifar10_files()), "cifar10")
    images, labels = data.load("train")
    assert isinstance(images, np.memmap)
    assert (images.shape, images.dtype, labels.dtype) == ((20, 32, 32, 3), np.uint8, np.int32)
    assert data.mean == pytest.approx(cifar_examples(20)[0].mean(axis=(0, 1, 2)))
    assert data.std == pytest.approx(cifar_examples(20)[0].std(axis=(0, 1, 2)))


def test_constant_images_have_a_deviation_that_can_be_divided_by(tmp_path):
    data = prepare(write(tmp_path / "in", idx_files((np.full((4, 28, 28, 1), 7), [0, 1, 2, 3]))))
    assert (data.mean, data.std) == ((7.0,), (1.0,))


def test_order_and_fingerprint_depend_only_on_the_examples(tmp_path):
    images, labels = examples(30)
    images[1], labels[:2] = images[0], (3, 4)  # one image under two labels
    forwards = prepare(write(tmp_path / "a", idx_files((images, labels))))
    backwards = prepare(write(tmp_path / "b", idx_files((images[::-1], labels[::-1]))))
    assert backwards.fingerprint == forwards.fingerprint
    labels[0] = 5
    relabelled = prepare(write(tmp_path / "c", idx_files((images, labels))))
    assert relabelled.fingerprint != forwards.fingerprint


def test_the_second_call_writes_nothing_and_neither_touches_the_originals(originals, tmp_path):
    untouched = snapshot(originals)
    assert find_prepared("mnist", originals) is None
    assert not (tmp_path / "cache").exists()
    first = prepare(originals)
    cache = snapshot(tmp_path / "cache")
    assert prepare(originals) == find_prepared("mnist", originals) == first
    assert (snapshot(tmp_path / "cache"), snapshot(originals)) == (cache, untouched)


def test_a_sample_is_called_one_every_time_and_never_stands_in_for_the_real_set(originals):
    said = []
    for _ in range(2):
        prepare_dataset("mnist", originals, said.append)
    assert sum("only part of mnist: 30 of 60,000" in line for line in said) == 2
    assert find_prepared("mnist", None) is None


def test_changed_files_are_prepared_again_without_changing_what_a_study_is_reading(originals):
    before = prepare(originals)
    times = {path: path.stat() for path in originals.iterdir()}
    write(originals, idx_files(examples(30, seed=1)))
    for path, stat in times.items():  # as `cp -p` would leave them
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert find_prepared("mnist", originals) is None
    assert pairs(*prepare(originals).load("train")) == pairs(*examples(30, seed=1))
    assert pairs(*before.load("train")) == pairs(*examples(30))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("train-images.npy", lambda path: path.unlink()),
        ("train-images.npy", lambda path: path.write_bytes(path.read_bytes()[:-9] + bytes(9))),
        ("train-images.npy", lambda path: os.truncate(path, 1000)),
        ("test-labels.npy", lambda path: os.truncate(path, 0)),
        ("*.json", lambda path: os.truncate(path, 40)),
    ],
)
def test_a_damaged_cache_is_made_again(originals, tmp_path, pattern, damage):
    first = prepare(originals)
    damage(next((tmp_path / "cache").rglob(pattern)))
    assert find_prepared("mnist", originals) is None
    assert prepare(originals) == first
    assert pairs(*first.load("train")) == pairs(*examples(30))


def test_a_moved_cache_still_serves(originals, tmp_path, monkeypatch):
    prepare(originals)
    shutil.move(tmp_path / "cache", tmp_path / "moved")
    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path / "moved"))
    assert find_prepared("mnist", originals).folder.is_relative_to(tmp_path / "moved")


def test_a_full_disk_is_explained_and_leaves_nothing_half_done(originals, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TfdistError, match=r"(?s)No space left.*TFDIST_CACHE"):
        prepare(originals)
    assert [path.name for path in (tmp_path / "cache").rglob("*.*")] == []


def test_workers_that_start_together_prepare_once_without_tensorflow(originals):
    script = (
        "import sys, time, pathlib; from tfdist.data.prepare import prepare_dataset\n"
        "say = lambda line: (print(line), time.sleep(0.5 * line.startswith('Preparing')))\n"
        "print(prepare_dataset('mnist', pathlib.Path(sys.argv[1]), say).fingerprint)\n"
        "assert not any(name.startswith('tensorflow') for name in sys.modules)"
    )
    command = [sys.executable, "-c", script, originals]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    outputs = [worker.communicate()[0] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0, 0]
    assert "".join(outputs).count("Preparing") == 1
    assert len({output.split()[-1] for output in outputs}) == 1


@pytest.mark.parametrize(("folder", "fault"), [("typo", "does not exist"), ("", "does not hold")])
def test_a_data_dir_without_the_files_says_what_was_looked_for(tmp_path, folder, fault):
    for look in (lambda path: find_prepared("mnist", path), prepare):
        with pytest.raises(InputError, match=f"{fault}.*train-images-idx3-ubyte.*dataset_info"):
            look(tmp_path / folder)
    assert list(tmp_path.iterdir()) == []


def test_the_command_prints_results_apart_from_progress(originals):
    result = CliRunner().invoke(data_command, ["prepare", "mnist", "--data-dir", str(originals)])
    assert str(find_prepared("mnist", originals).folder) in result.stdout
    assert "Preparing" in result.stderr
    assert "Preparing" not in result.stdout


def test_the_command_checks_every_name_before_it_starts(tmp_path):
    result = CliRunner().invoke(data_command, ["prepare", "mnist", "fashion-mnist"])
    assert result.exception.fix == "Did you mean fashion_mnist?"
    assert list(tmp_path.iterdir()) == []
