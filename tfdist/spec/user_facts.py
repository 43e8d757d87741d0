"""Declare what planning learns of the user's model and data, and tells the workers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from tfdist.spec.footprint import Footprint
from tfdist.util import digests

MODEL_FILE = "model.keras"


class Field(BaseModel, frozen=True):
    """A Field describes one array of an example."""

    name: str = ""
    shape: tuple[int, ...]
    dtype: str
    values: int = 0
    """Generated data holds whole numbers below this, or fractions if it is 0."""


class Structure(BaseModel, frozen=True):
    """A Structure describes an example's inputs, or its labels."""

    kind: Literal["one", "list", "dict"] = "one"
    fields: tuple[Field, ...]

    @classmethod
    def one(cls, shape: Sequence[int], dtype: str, values: int = 0) -> Self:
        return cls(fields=(Field(shape=tuple(shape), dtype=dtype, values=values),))

    def pack(self, parts: Sequence[Any]) -> Any:
        """Arrange one part for each field as the user's model takes them."""
        if self.kind == "dict":
            return {field.name: part for field, part in zip(self.fields, parts, strict=True)}
        return list(parts) if self.kind == "list" else parts[0]

    def map(self, function: Callable[[Field], Any]) -> Any:
        return self.pack([function(field) for field in self.fields])

    @property
    def shapes(self) -> Any:
        return self.map(lambda field: field.shape)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """Return the shape as an image's, or None if it is none. A plain grid has one channel."""
        shape = self.fields[0].shape
        return (*shape, 1)[:3] if self.kind == "one" and len(shape) in (2, 3) else None

    def __str__(self) -> str:
        return ", ".join(f"{f.name} {f.dtype} {f.shape}".strip() for f in self.fields)


class Example(BaseModel, frozen=True):
    inputs: Structure
    labels: Structure


class Scoring(BaseModel, frozen=True):
    """A Scoring says how to read a classifier's output."""

    width: int
    """This counts the output units, of which a binary classifier may have just one."""
    probabilities: bool


class CodeFile(BaseModel, frozen=True):
    path: Path
    digest: str
    imported: bool
    """This is False for the rest of a package, which comes along in case it is imported later."""


class CodeFiles(BaseModel, frozen=True):
    """These are the user's local files that a run needs."""

    roots: tuple[Path, ...]
    files: dict[str, CodeFile]
    """The keys are paths below a root, or MODEL_FILE for a .keras file."""

    @property
    def digest(self) -> str:
        """Return a hash of the content of the imported files, wherever they lie."""
        return digest_of({name: file.digest for name, file in self.files.items() if file.imported})


def digest_of(facts: Any) -> str:
    return digests.digest(facts, 12)


class UserModel(BaseModel, frozen=True):
    """A UserModel holds what trying the user's model or loss on the data has shown."""

    code: CodeFiles
    modules: dict[str, str]
    fingerprint: str
    given_inputs: Structure | None
    given_classes: int | None
    """The model function is called with `given_inputs` and this number of classes."""
    example: Example
    generated: bool
    """If so, synthetic data is made to fit `example`, since images and classes would not."""
    scoring: Scoring | None
    probabilities: bool
    """This says whether the model ends in a softmax or a sigmoid."""
    has_loss: bool
    """This says whether the user gave a loss. The default is cross-entropy."""
    policy: str
    compiles: bool
    """This says whether every layer allows XLA on CPUs."""
    compiles_on_gpus: bool = True
    """This is False if only GPUs stand in the way, as when a layer would call cuDNN there."""
    compiled: bool = False
    """This says whether the user called compile(), of which only the loss is used."""
    assigns_weights: bool = False
    """This says whether a layer changes its own trainable weights, as spectral norm does."""
    idle_weights: bool = False
    """This says whether some weight of a PyTorch module gets no gradient, as DDP must be told."""
    channels_last: bool = True
    """This is False for a PyTorch module that would fail or go wrong in that layout."""
    flops: float | None = None
    """Training on one example takes this many operations."""

    def allows_xla(self, device_type: str) -> bool:
        return self.compiles and (device_type == "cpu" or self.compiles_on_gpus)


class Program(BaseModel, frozen=True):
    """A Program holds what running the user's training as far as its first `fit` has shown."""

    code: CodeFiles
    fingerprint: str
    """This hashes the code, its arguments, and the model's layers and shapes."""
    batch_size: int
    """This is the batch that the program itself asks for."""
    epochs: int
    examples: int
    """An epoch has this many, or 0 if the input does not say."""
    shape: tuple[int, ...]
    """This is the shape of an example's first input, as the first batch had it."""
    notes: tuple[str, ...] = ()
    obstacle: tuple[str, str] | None = None
    """This is the cause and the fix, if the program can train on one device only."""
    flops: float | None = None
    """Training on one example takes this many operations."""
    footprint: Footprint | None = None
    """This is there only if the probe asked for it."""
