"""Register the training loops, and choose the one that runs a point."""

from tfdist.spec.families.topology import StrategyInfo
from tfdist.spec.loops.builtin_loop import BUILTIN_LOOP
from tfdist.spec.loops.fit_loop_info import FIT_LOOP
from tfdist.spec.loops.loop_info import LoopInfo
from tfdist.spec.loops.torch_loop_info import TORCH_LOOP
from tfdist.spec.run_spec import RunSpec

# They are asked in this order, and the last applies to everything.
_LOOPS: tuple[LoopInfo, ...] = (TORCH_LOOP, FIT_LOOP, BUILTIN_LOOP)

LOOPS = {loop.name: loop for loop in _LOOPS}
DEFAULT_LOOP = BUILTIN_LOOP.name
"""A record that names no loop was made by this one."""


def choose_loop(spec: RunSpec, strategy: StrategyInfo) -> LoopInfo:
    return next(loop for loop in _LOOPS if loop.applies(spec, strategy))
