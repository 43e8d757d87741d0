"""Find, build and prove Horovod, without importing TensorFlow."""
