"""Choose the program that a run asks for, and set up the process in which it runs."""

import keras

from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.options.recipe import POLICIES
from tfdist.training.programs.declared_program import DeclaredProgram
from tfdist.training.programs.script_program import ScriptProgram
from tfdist.training.programs.user_program import UserProgram


def program_for(probe: ModelProbe, seed: int) -> UserProgram:
    """Return the program. Every worker gets the same seed, so all build and read the same."""
    keras.utils.set_random_seed(seed)
    keras.mixed_precision.set_global_policy(POLICIES[probe.spec.precision])
    return ScriptProgram(probe) if probe.spec.script else DeclaredProgram(probe, seed)
