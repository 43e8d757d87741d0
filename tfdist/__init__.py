"""Compare TensorFlow distribution strategies by throughput, time, cost and accuracy.

The names here are the public API. Each is loaded when first used, so that importing is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfdist.spec.version import __version__ as __version__

if TYPE_CHECKING:
    from tfdist.api.reports import Report, load_results
    from tfdist.api.strategy_factory import create_strategy
    from tfdist.api.studies import run_study, train
    from tfdist.distribute.strategy import Strategy
    from tfdist.util.errors import InfeasibleError, InputError, TfdistError

__all__ = [
    "InfeasibleError",
    "InputError",
    "Report",
    "Strategy",
    "TfdistError",
    "create_strategy",
    "load_results",
    "run_study",
    "train",
]
_MODULES = {
    "api.reports": ("Report", "load_results"),
    "api.strategy_factory": ("create_strategy",),
    "api.studies": ("run_study", "train"),
    "distribute.strategy": ("Strategy",),
    "util.errors": ("InfeasibleError", "InputError", "TfdistError"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"tfdist.{module}"), name)
    raise AttributeError(f"module 'tfdist' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
