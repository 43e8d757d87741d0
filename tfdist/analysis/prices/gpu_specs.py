"""Look up what a GPU's datasheet says, by its name in the catalog or as its driver gives it."""

import re
from dataclasses import dataclass, replace
from functools import cache

from tfdist.analysis.prices.catalog import gpu_models

TERA = 1e12
_BOARD = re.compile(r"pcie|nvl|\d+gb")
_FILLER = re.compile(r"nvidia|tesla|geforce|generation|blackwell|server|edition|sxm\d?|hbm\de?")
_ALIASES = {"rtxa6000": "a6000"}


@dataclass(frozen=True, kw_only=True)
class GpuSpec:
    name: str
    memory_gb: float
    gb_per_s: float
    capability: tuple[int, ...] = ()
    """This is empty where it is not known."""
    fp32: float | None = None
    tf32: float | None = None
    fp16: float | None = None
    link: str | None = None
    link_gb_per_s: float | None = None

    def has(self, precision: str) -> bool:
        """Say whether tensor cores compute in "tf32", "fp16" or "bf16"."""
        least = (7, 0) if precision == "fp16" else (8, 0)
        return precision != "fp32" and (not self.capability or self.capability >= least)

    def peak_flops(self, precision: str) -> float | None:
        """Return the dense peak in this precision, or None if the datasheet's is not known."""
        tensor = self.tf32 if precision == "tf32" else self.fp16
        peak = tensor if self.has(precision) else self.fp32
        return peak and peak * TERA

    @property
    def usable_bytes(self) -> float:
        """Return what is left for a step's tensors, after the driver and cuDNN's work space."""
        return (0.9 * self.memory_gb - 0.5) * 2**30


@cache
def gpu_specs() -> dict[str, GpuSpec]:
    return {
        name: replace(GpuSpec(name=name, **facts), capability=tuple(facts.get("capability", ())))
        for name, facts in gpu_models().items()
    }


@cache
def find_gpu(name: str) -> GpuSpec | None:
    """Return the GPU that is named, as in "A100-80GB" or "NVIDIA A100-SXM4-80GB"."""
    specs = gpu_specs()
    if exact := next((one for one in specs.values() if one.name.lower() == name.lower()), None):
        return exact
    model, board = _parts(name)
    alike = [one for one in specs.values() if _parts(one.name)[0] == model]
    sizes = {word for word in board if word.endswith("gb")}
    alike = [one for one in alike if sizes <= {f"{one.memory_gb:g}gb"}]
    return min(alike, key=lambda one: len(_parts(one.name)[1] ^ (board - sizes)), default=None)


def _parts(name: str) -> tuple[str, set[str]]:
    """Split a name into its model and the words for its board and memory."""
    words = re.findall(r"[a-z\d]+", re.sub(r"(\d) gb", r"\1gb", name.lower()))
    board = set(filter(_BOARD.fullmatch, words))
    model = "".join(word for word in words if not (word in board or _FILLER.fullmatch(word)))
    return _ALIASES.get(model, model), board
