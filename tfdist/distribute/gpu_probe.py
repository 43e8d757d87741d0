"""Print how many GPUs TensorFlow can use. Planning runs this as a subprocess, to stay light."""

from tfdist.util.lean_imports import lean_imports
from tfdist.util.processes import exit_at_once

if __name__ == "__main__":
    with lean_imports():
        import tensorflow as tf

    print(len(tf.config.list_physical_devices("GPU")))
    exit_at_once(0)
