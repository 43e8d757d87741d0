from tfdist.spec.loops.builtin_loop import BUILTIN_LOOP
from tfdist.spec.run_spec import RunSpec


def choose_tuning(device_type, kernels, xla="auto"):
    """What the built-in loop chooses on this machine."""
    loop = BUILTIN_LOOP
    return loop.tune(RunSpec(kernels=kernels, xla=xla), device_type, loop.examine_node(), None)
