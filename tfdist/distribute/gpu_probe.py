"""Print how many GPUs TensorFlow can use. Planning runs this as a subprocess, to stay light."""

import tensorflow as tf

if __name__ == "__main__":
    print(len(tf.config.list_physical_devices("GPU")))
