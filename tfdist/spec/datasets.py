"""List the real datasets that tfdist knows. Planning reads this, so it imports nothing heavy."""

import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from tfdist.util.errors import InputError, suggest

LARGE_SIDE = 224  # Large images, and those of mixed sizes, are cropped to this.
TFDS_PREFIX = "tfds:"
_TFDS_NAME = re.compile(r"[a-z]\w{0,99}(/\w[\w.=+-]{0,99})?", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """A DatasetInfo holds what is known about a dataset before any of it is on disk."""

    name: str
    shape: tuple[int, int, int]  # These are height, width and channels.
    classes: int
    train_size: int  # Both sizes are the published ones. A user's files may hold fewer.
    test_size: int
    reader: str  # This module reads the original files; see `originals.Reader`.
    aliases: tuple[str, ...] = ()  # The files' folder or archive may have one of these names.
    first_labels: tuple[int, ...] = ()  # The training file starts so, unlike its look-alikes.
    streamed: bool = False  # If so, `reader` is "module:function"; see `streamed.Finder`.
    loose_images: bool = False  # If so, it may be folders of images, which a Labelling is about.
    published: bool = True  # If not, the sizes above only stand in during a dry run.
    by_hand: str = ""  # This says how to supply a dataset that cannot be downloaded.

    @property
    def tfds_name(self) -> str:
        """Return the name in TFDS, with its configuration after a slash if one was chosen."""
        return self.name.removeprefix(TFDS_PREFIX)


_UNKNOWN = DatasetInfo(
    name="folder",
    shape=(LARGE_SIDE, LARGE_SIDE, 3),
    classes=1000,
    train_size=1_000_000,
    test_size=1,
    reader="tfdist.data.sources.folder:find_folder",
    streamed=True,
    published=False,
)

DATASETS: dict[str, DatasetInfo] = {
    info.name: info
    for info in (
        DatasetInfo(
            name="fashion_mnist",
            shape=(28, 28, 1),
            classes=10,
            train_size=60_000,
            test_size=10_000,
            reader="tfdist.data.sources.idx",
            aliases=("fashion",),
            first_labels=(9, 0, 0, 3, 0, 2, 7, 2, 5, 5),
        ),
        DatasetInfo(
            name="mnist",
            shape=(28, 28, 1),
            classes=10,
            train_size=60_000,
            test_size=10_000,
            reader="tfdist.data.sources.idx",
            aliases=("mnist_data", "mnist-in-csv", "digit-recognizer"),
            first_labels=(5, 0, 4, 1, 9, 2, 1, 3, 1, 4),
        ),
        DatasetInfo(
            name="cifar10",
            shape=(32, 32, 3),
            classes=10,
            train_size=50_000,
            test_size=10_000,
            reader="tfdist.data.sources.cifar",
            aliases=(
                "cifar-10-binary",
                "cifar-10-batches-bin",
                "cifar-10-python",
                "cifar-10-batches-py",
            ),
        ),
        DatasetInfo(
            name="cifar100",
            shape=(32, 32, 3),
            classes=100,
            train_size=50_000,
            test_size=10_000,
            reader="tfdist.data.sources.cifar",
            aliases=("cifar-100-binary", "cifar-100-python"),
        ),
        DatasetInfo(
            name="imagenet2012",
            shape=(LARGE_SIDE, LARGE_SIDE, 3),
            classes=1000,
            train_size=1_281_167,
            test_size=50_000,
            reader="tfdist.data.sources.shards:find_imagenet",
            streamed=True,
            loose_images=True,
            by_hand="Give --data-dir a tensorflow-datasets folder that has it, the TFRecord shards "
            "(train-00000-of-01024 and so on), Kaggle's folder, or train/ and val/ with a folder "
            "per class.",
        ),
        replace(_UNKNOWN, loose_images=True),
    )
}


def dataset_info(name: str) -> DatasetInfo:
    """Look up a registered dataset, or one of TFDS's.

    The second is named `tfds:NAME`, or just NAME if TFDS comes with it.
    """
    bare = name.removeprefix(TFDS_PREFIX)
    if bare in DATASETS:
        return DATASETS[bare]
    if _TFDS_NAME.fullmatch(bare) and (bare != name or _comes_with_tfds(bare.partition("/")[0])):
        return replace(
            _UNKNOWN, name=TFDS_PREFIX + bare, reader="tfdist.data.sources.shards:find_tfds"
        )
    raise InputError(
        f"there is no dataset named {name!r}.", suggest(name, [*DATASETS, f"{TFDS_PREFIX}NAME"])
    )


def _comes_with_tfds(name: str) -> bool:
    """Tell from TFDS's files whether it has this dataset, since importing it takes seconds."""
    package = find_spec("tensorflow_datasets")
    if not (package and package.origin):
        return False
    root = Path(package.origin).parent
    return (root / "datasets" / name).is_dir() or (root / "url_checksums" / f"{name}.txt").is_file()
