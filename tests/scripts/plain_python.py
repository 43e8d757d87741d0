"""Run scripts without tfdist, and keep the weights and history that each one's `fit` ends with."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).with_name("examples")


def run_plainly(commands, folder):
    """Run each of `commands`, a script's name and its arguments, in one process."""
    subprocess.run([sys.executable, __file__, json.dumps(commands)], cwd=folder, check=True)


def assert_trained_alike(script, folder, record, weights):
    """Compare a run's record and `--save-weights` file with what `run_plainly` left in `folder`."""
    history = json.loads((folder / f"{script}.json").read_text())
    for name, values in history.items():
        logged = [epoch.metrics[name] for epoch in record.epochs]
        np.testing.assert_allclose(logged, values, rtol=1e-5, atol=1e-5, err_msg=name)
    with np.load(weights) as ours, np.load(folder / f"{script}.npz") as theirs:
        for name, expected in zip(ours.files, theirs.values(), strict=True):
            np.testing.assert_allclose(ours[name], expected, rtol=0, atol=1e-5, err_msg=name)


def _main(commands):
    import keras

    fit = keras.Model.fit

    def fit_and_keep(model, *arguments, **options):
        history = fit(model, *arguments, **options)
        script = Path(sys.argv[0]).name
        np.savez(f"{script}.npz", *model.get_weights())
        Path(f"{script}.json").write_text(json.dumps(history.history))
        return history

    keras.Model.fit = fit_and_keep
    sys.path.insert(0, str(EXAMPLES))
    sys.dont_write_bytecode = True
    for sys.argv in json.loads(commands):
        keras.utils.clear_session()
        keras.utils.set_random_seed(0)
        runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
    assert "tfdist" not in sys.modules


if __name__ == "__main__":
    _main(sys.argv[1])
