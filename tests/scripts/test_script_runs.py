"""What `--script` does around `fit`: files, batches, resuming, and scripts that are unusual."""

import csv
import json
import textwrap
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.commands import points, records, require_strategy, tfdist
from tfdist.util.processes import is_alive

pytestmark = pytest.mark.slow

START = """
import json, os, shutil, signal, sys, time
import keras, numpy as np, tensorflow as tf

rank = int(os.environ.get("TFDIST_RANK", 0))
x = np.random.default_rng(0).normal(size=(100, 4)).astype("float32")
y = x @ np.float32([[1], [-1], [2], [0]])

def network(*middle):
    layers = [keras.Input((4,)), keras.layers.Dense(3, "tanh"), *middle, keras.layers.Dense(1)]
    return keras.Sequential(layers)
"""
CPUS = "--device-type cpu --script train.py --out out"


@pytest.fixture
def script(tmp_path, monkeypatch):
    (project := tmp_path / "tmp-project").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A user's folder may look like a temporary one.
    monkeypatch.chdir(project)
    monkeypatch.setenv("TFDIST_CACHE", str(tmp_path / "cache"))
    return lambda text: Path("train.py").write_text(START + textwrap.dedent(text))


def files():
    kept = (path for path in Path().rglob("*") if path.is_file() and path.parts[0] != "out")
    return {str(path): path.read_bytes() for path in kept}


WRITER = """
    shutil.rmtree("logs", ignore_errors=True)
    os.makedirs("logs")
    with open("notes.txt", "a") as notes:
        notes.write("started\\n")
    assert open("notes.txt").read().endswith("started\\n")

    class Note(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            assert batch < self.params["steps"]
            with open("logs/batches.txt", "a") as file:
                print(batch, file=file)

    model = network()
    model.compile(keras.optimizers.SGD(0.05), "mse")
    savers = [
        keras.callbacks.ModelCheckpoint("best.keras", save_freq=1),
        keras.callbacks.CSVLogger("log.csv"),
        keras.callbacks.BackupAndRestore("backup"),
    ]
    data = tf.data.Dataset.from_tensor_slices((x, y)).cache("cached")
    data = data.map(lambda x, y: (x + 0, y)).batch(10)
    try:
        model.fit(data, epochs=2, callbacks=[Note(), *savers])
    except Exception:
        pass
    finally:
        model.save("final.keras")
    json.dump({"rank": rank}, open("result.json", "w"))
    shutil.copy2("best.keras", f"copy-{rank}.keras")
    assert not rank, "only the first worker gets here"
"""


def test_a_matrix_is_a_benchmark_that_leaves_the_users_files_alone(script):
    script(WRITER)
    for name in ("logs/old.txt", "notes.txt", "best.keras", "log.csv", "backup/x", "final.keras"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("precious\n")
    before = files()
    matrix = f"scale {CPUS} --strategy multiworker:ring --devices 2 --mode strong,weak --repeats 1"
    tfdist(f"{matrix} --seconds 0.2 --warmup-seconds 0.1")
    assert files() == before
    by_mode = {record.spec.mode: record for record in records("out")}
    for mode, batch in (("strong", 10), ("weak", 20)):
        record = by_mode[mode]
        timed = [window for window in record.windows if not window.warmup]
        assert (record.layout.global_batch_size, record.effective.fit.split) == (batch, "before")
        assert sum(window.steps for window in timed) >= 10
        assert sum(window.seconds for window in timed) >= 0.2
        assert {window.examples for window in timed} == {None}
        assert not record.epochs
    assert all(
        point["flops_per_second"] > point["images_per_second"] > 0 for point in points("out")
    )


def test_what_was_read_ahead_while_tracing_is_not_timed(script):
    script("""
        def slowly(x):
            time.sleep(0.02)
            return x

        def load(x, y):
            return tf.ensure_shape(tf.numpy_function(slowly, [x], x.dtype), x.shape), y

        model = network()
        model.compile("sgd", "mse")
        pauses = iter([1])
        pause = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: time.sleep(next(pauses, 0))
        )
        data = tf.data.Dataset.from_tensor_slices((x, y)).batch(2).map(load).prefetch(50)
        model.fit(data, callbacks=[pause])
    """)
    tfdist(f"train {CPUS} --devices 1 --steps 40")
    # The input cannot pass 100 a second. Its full buffer would give ten times that.
    assert records("out")[0].images_per_second < 200


def test_a_generator_that_runs_dry_in_the_default_warm_up_is_still_timed(script):
    script("""
        model = network()
        model.compile("sgd", "mse")
        model.fit((x[start : start + 6], y[start : start + 6]) for start in range(0, 100, 6))
    """)
    done = tfdist(f"scale {CPUS} --devices 1 --repeats 1 --no-figures")
    (record,) = records("out")
    assert (record.spec.seconds, record.spec.epochs) == (5, None)
    # Five steps warm up, and the last, which is smaller, is traced again.
    warmup = [window.warmup for window in record.windows for _ in range(window.steps)]
    assert warmup == [True] * 5 + [False] * 11 + [True]
    assert "The training ended before --seconds 5" in " ".join(done.stdout.split())


def test_a_pool_that_loads_batches_ends_with_the_run(script):
    script("""
        class Batches(keras.utils.PyDataset):
            def __len__(self):
                return 10
            def __getitem__(self, index):
                os.mkdir(f"pids/{os.getpid()}")
                return x[:10], y[:10]

        model = network()
        model.compile("sgd", "mse")
        model.fit(Batches(workers=2, use_multiprocessing=True))
    """)
    Path("pids").mkdir()
    tfdist(f"train {CPUS} --devices 1 --steps 3")
    loaders = {int(path.name) for path in Path("pids").iterdir()}
    assert len(loaders) > 2
    assert not [pid for pid in loaders if psutil.pid_exists(pid) and is_alive(psutil.Process(pid))]


def test_a_training_writes_each_file_once(script):
    require_strategy("horovod:mpi")
    script(WRITER)
    done = tfdist(f"train {CPUS} --strategy horovod:mpi --devices 2")
    assert "worker 1 failed where the first did not" in " ".join(done.stderr.split())
    assert json.loads(Path("result.json").read_text()) == {"rank": 0}
    assert Path("logs/batches.txt").read_text().split() == [str(n) for n in range(10)] * 2
    assert len(list(csv.DictReader(Path("log.csv").read_text().splitlines()))) == 2
    assert {"best.keras", "final.keras", "copy-0.keras", "copy-1.keras"} <= files().keys()


BATCHED = """
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return -(-100 // size)
        def __getitem__(self, index):
            return x[index * size : (index + 1) * size], y[index * size : (index + 1) * size]

    size, histories = int(sys.argv[1]), {}
    slices = tf.data.Dataset.from_tensor_slices((x, y))
    inputs = {
        "arrays": {"x": x, "y": y, "batch_size": size},
        "tf.data": {"x": slices.shuffle(30, seed=1).map(lambda x, y: (x / 2, y)).batch(size)},
        "PyDataset": {"x": Batches()},
        "generator": {"x": (Batches()[i] for i in range(len(Batches()))), "epochs": 1},
        "steps": {"x": slices.repeat().batch(size), "steps_per_epoch": 48 // size},
    }
    for name, given in inputs.items():
        keras.utils.set_random_seed(0)
        model = network()
        model.compile(keras.optimizers.SGD(0.05), "mse")
        history = model.fit(**{"epochs": 2, "shuffle": False, "verbose": 0} | given).history
        histories[name] = [*history["loss"], *model.get_weights()[0].ravel().tolist()]
    json.dump(histories, open(sys.argv[2], "w"))
"""


def test_another_global_batch_trains_as_the_script_would_with_that_batch(script):
    require_strategy("horovod")
    script(BATCHED)
    tfdist(f"train {CPUS} --devices 1 -- 16 one.json")
    tfdist(f"train {CPUS} --strategy horovod --devices 2 --batch-size 8 -- 8 dealt.json")
    tfdist(f"train {CPUS} --strategy multiworker --devices 2 --global-batch-size 16 -- 12 cut.json")
    expected = json.loads(Path("one.json").read_text())
    for other in ("dealt.json", "cut.json"):
        for name, found in json.loads(Path(other).read_text()).items():
            np.testing.assert_allclose(found, expected[name], atol=1e-5, err_msg=f"{other} {name}")
    assert [len(record.epochs) for record in records("out")] == [9] * 3


PREEMPTED = """
    class Preempt(keras.callbacks.Callback):
        seen = 0
        def on_train_batch_end(self, batch, logs):
            self.seen += 1
            if self.seen == 23 and rank == 1 and os.environ.get("PREEMPT"):
                os.kill(os.getpid(), signal.SIGTERM)
            if self.seen >= 23 and os.environ.get("PREEMPT"):
                time.sleep(1)

    class Anneal(keras.layers.Layer):
        steps = tf.Variable(1.0, trainable=False)
        def call(self, x, training=False):
            return x + 1 / (Anneal.steps.assign_add(1) if training else Anneal.steps)

    model = network(keras.layers.Dropout(0.2), keras.layers.BatchNormalization(), Anneal())
    model.compile("sgd", "mse")
    first = model.fit(x, y, batch_size=10, verbose=0)
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
    callbacks = [
        preempt := Preempt(),
        keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5),
        keras.callbacks.EarlyStopping(patience=4, restore_best_weights=True),
        keras.callbacks.CSVLogger("log.csv"),
    ]
    data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(100).batch(10)
    second = model.fit(data, epochs=9, validation_data=(x, -y), callbacks=callbacks, verbose=0)
    weights = [weight.tolist() for weight in model.get_weights()]
    json.dump([first.history, second.history, preempt.seen, weights], open("result.json", "w"))
"""


def test_a_preempted_script_resumes_in_its_second_fit_and_ends_as_it_would_have(script):
    script(PREEMPTED)
    text = "train --device-type cpu --script train.py --strategy multiworker:ring --devices 2"
    tfdist(text, out="whole")
    *histories, seen, weights = json.loads(Path("result.json").read_text())
    log = Path("log.csv").read_text()
    assert (len(histories[1]["loss"]), seen) == (5, 50)
    Path("result.json").unlink()

    tfdist(f"{text} --retries 0", out="out", env={"PREEMPT": "1"}, status=1)
    assert records("out")[0].failure_kind == "preempted"
    assert not Path("result.json").exists()
    tfdist(text, out="out")
    (record,) = records("out")
    assert 33 <= record.attempts[-1].first_step < 60
    *resumed, resumed_seen, resumed_weights = json.loads(Path("result.json").read_text())
    assert resumed_seen == seen
    for ours, theirs in zip(resumed, histories, strict=True):
        assert ours == {name: pytest.approx(values, rel=1e-5) for name, values in theirs.items()}
    for ours, theirs in zip(resumed_weights, weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert len(Path("log.csv").read_text().splitlines()) == len(log.splitlines())
    assert [epoch.step for epoch in record.epochs] == list(range(10, 70, 10))


def test_a_scripts_own_strategy_gives_way_and_a_target_stops_it(script):
    script("""
        tf.config.threading.set_intra_op_parallelism_threads(7)
        strategy = tf.distribute.MirroredStrategy()
        with strategy.scope():
            model = network()
            model.compile(keras.optimizers.SGD(0.05), "mse", metrics=["mae"])
        model.fit(x, y, batch_size=10 * strategy.num_replicas_in_sync, epochs=50)
    """)
    done = tfdist(f"train {CPUS} --devices 2 --target-accuracy mae:below:1 --stop-at-target")
    (record,) = records("out")
    assert record.layout.global_batch_size == 10
    assert "MirroredStrategy was replaced by --strategy" in " ".join(done.stdout.split())
    *earlier, last = (epoch.metrics["mae"] for epoch in record.epochs)
    assert last < 1 <= min(earlier)


OWN_LOOP = """
    model, optimizer = network(), keras.optimizers.SGD()
    while True:
        optimizer.apply([tf.ones_like(w) for w in model.weights], model.weights)
"""
STATEFUL = """
    layers = [keras.Input((4, 1), 10), keras.layers.SimpleRNN(1, stateful=True)]
    model = keras.Sequential(layers)
    model.compile("sgd", "mse")
    model.fit(x[..., None], y, batch_size=10)
"""
NEEDS_ARGUMENT = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--units", required=True)
    parser.parse_args()
"""
MISTAKES = {
    "print(x.mean())": "without training a step through Keras's fit",
    OWN_LOOP: "in a loop of its own",
    STATEFUL: "is stateful",
    "shutil.move('train.py', 'elsewhere.py')": "moves train.py before it trains",
    NEEDS_ARGUMENT: "the following arguments are required: --units",
    "network().compile('sgd', 'mse').fit(x, y)": "train.py, line 12",
}


@pytest.mark.parametrize("text", MISTAKES, ids=MISTAKES.values())
def test_what_cannot_train_is_refused_before_any_worker_starts(script, text):
    script(text)
    done = tfdist(f"train {CPUS} --devices 2", status=2)
    assert MISTAKES[text] in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr
    assert not records("out")
    assert list(files()) == ["train.py"]
