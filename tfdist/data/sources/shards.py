"""List datasets in TFRecord shards: those of tensorflow-datasets, and ImageNet's classic ones."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tfdist.data.listing import Item, Listing
from tfdist.data.sources import tfds_source
from tfdist.data.sources.folder import find_folder
from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.split_names import by_split, is_only_a_role
from tfdist.data.sources.tfds_description import read_description
from tfdist.data.sources.tfrecord import read_shard
from tfdist.spec.datasets import DatasetInfo
from tfdist.spec.labelling import Labelling
from tfdist.spec.prepared_data import Split
from tfdist.util.errors import InputError

_SHARD = re.compile(r"(?P<stem>.+)-\d+-of-(?P<total>\d+)(\.tfrecords?)?")
_CLASSIC_KEYS = ("image/encoded", "image/class/label")


class Shards(Listing):
    def __init__(
        self,
        location: Path,
        origin: str,
        shards: Mapping[Split, Sequence[Path]],
        keys: tuple[str, str],
        names: list[str],
    ) -> None:
        super().__init__(location, origin)
        self._shards = shards
        self._keys = keys
        self._names = names
        for paths in shards.values():
            match = _SHARD.fullmatch(paths[0].name)
            if match and len(paths) != (total := int(match["total"])):
                self.notes.append(f"{match['stem']} has {len(paths):,} of its {total:,} shards")

    def states(self) -> Iterator[tuple[str, str]]:
        return ((str(path), "") for paths in self._shards.values() for path in paths)

    def items(self) -> Iterator[Item]:
        for split, paths in self._shards.items():
            for path in paths:
                yield from read_shard(path, split, *self._keys)

    def classes(self, labels: Collection[str]) -> tuple[list[str], dict[str, int]]:
        # The classic script keeps 0 for a background class, and some of its copies do not.
        first = int(self._keys == _CLASSIC_KEYS and "0" not in labels)
        numbers = {label: int(label) - first for label in labels}
        if (largest := max(numbers.values())) >= len(self._names):
            raise InputError(
                f"{self.location} has labels from {min(map(int, labels))} to {largest + first}, "
                f"for {len(self._names):,} classes.",
                "Check --dataset and --data-dir.",
            )
        return self._names, numbers


def find_tfds(
    info: DatasetInfo, data_dir: Path | None, may_download: bool, labelling: Labelling
) -> Listing | None:
    for folder in [data_dir] if data_dir else tfds_source.default_data_dirs():
        if found := tfds_source.find_tfds(info, folder):
            return _tfds_shards(found.location, found.origin)
    if may_download:
        return None
    raise InputError(
        f"--data-dir {data_dir} does not hold {info.name}. "
        f"Looked for tensorflow-datasets' {info.tfds_name}/VERSION/dataset_info.json.",
        f"Download into it with `tfdist data prepare {info.name} --download` and this --data-dir.",
    )


def find_imagenet(
    info: DatasetInfo, data_dir: Path | None, may_download: bool, labelling: Labelling
) -> Listing | None:
    if listing := find_tfds(info, data_dir, True, labelling):
        return listing
    if data_dir and data_dir.is_dir():
        folders = [data_dir, *(path for path in data_dir.iterdir() if is_only_a_role(path.name))]
        if "train" in (shards := _find_shards(filter(Path.is_dir, folders), "")):
            names = [str(number) for number in range(info.classes)]
            return Shards(data_dir, f"TFRecord shards in {data_dir}", shards, _CLASSIC_KEYS, names)
        # In a folder of TFDS, loose images are what it unpacked for other datasets.
        if not (data_dir / "downloads").is_dir() and Folder(data_dir).holds_images:
            return find_folder(info, data_dir, may_download, labelling)
    if may_download:
        return None
    raise InputError(f"--data-dir {data_dir} does not hold {info.name}.", info.by_hand)


def _tfds_shards(folder: Path, origin: str) -> Listing:
    description = read_description(folder)
    if description.file_format != "tfrecord":
        raise InputError(
            f"{folder} is in the {description.file_format} format, and only tfrecord is streamed.",
            "Prepare it in a new --data-dir with `tfdist data prepare --download`.",
        )
    shards = _find_shards([folder], f"{description.name}-")
    if "train" not in shards:
        raise InputError(f"{folder} has no shards of a train split.", "Choose another dataset.")
    keys = (description.image_key, description.label_key)
    return Shards(folder, origin, shards, keys, description.class_names)


def _find_shards(folders: Iterable[Path], prefix: str) -> dict[Split, list[Path]]:
    by_name: dict[str, list[Path]] = {}
    for path in sorted(path for folder in folders for path in folder.iterdir()):
        if match := _SHARD.fullmatch(path.name):
            name = match["stem"].removeprefix(prefix).removesuffix(".tfrecord")
            by_name.setdefault(name, []).append(path)
    return by_split(by_name)
