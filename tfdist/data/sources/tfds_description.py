"""Read what tensorflow-datasets notes beside a dataset's shards, without importing it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfdist.data.listing import MAX_CLASSES
from tfdist.util.errors import InputError

# JSON of another shape raises one of these as it is taken apart.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True, kw_only=True)
class Description:
    name: str
    file_format: str
    image_key: str
    label_key: str
    class_names: list[str]


def read_description(folder: Path) -> Description:
    try:
        info = json.loads((folder / "dataset_info.json").read_bytes())
        features = _features(json.loads((folder / "features.json").read_bytes()))
        supervised = json.dumps(info.get("supervisedKeys"))
        image_key = _choose(folder, features, supervised, "Image", "image")
        label_key = _choose(folder, features, supervised, "ClassLabel", "label")
        return Description(
            name=info["name"],
            file_format=info.get("fileFormat", "tfrecord"),
            image_key=image_key,
            label_key=label_key,
            class_names=_class_names(folder, label_key, features[label_key]),
        )
    except (*MALFORMED, FileNotFoundError):
        raise InputError(
            f"the description in {folder} is damaged.",
            "Delete that folder and prepare the dataset again.",
        ) from None


def _features(document: Any) -> Any:
    """Return each feature by its key. TFDS changed the layout of features.json in 4.5."""
    features = document["content"] if "type" in document else document["featuresDict"]
    return features.get("features", features)


def _choose(folder: Path, features: Any, supervised: str, kind: str, usual: str) -> str:
    """Return the key of the only feature of this kind, or else the supervised or the usual one."""
    kinds = {key: one.get("pythonClassName") or one["type"] for key, one in features.items()}
    keys = [key for key in kinds if kinds[key].endswith(f".{kind}")]
    for choice in (keys, [key for key in keys if f'"{key}"' in supervised], {usual} & {*keys}):
        if len(choice) == 1:
            return str(*choice)
    raise InputError(
        f"{folder} does not have one {usual} per example. It has {', '.join(features)}.",
        "Choose an image classification dataset.",
    )


def _class_names(folder: Path, key: str, feature: Any) -> list[str]:
    details = feature.get("classLabel") or feature["content"]
    classes = int(details.get("numClasses") or details["num_classes"])
    if not 2 <= classes <= MAX_CLASSES:
        raise InputError(
            f"{folder} has {classes:,} classes, and training takes 2 to {MAX_CLASSES:,}.",
            "Choose another dataset.",
        )
    listed = folder / f"{key}.labels.txt"
    names = listed.read_text("utf-8", "replace").splitlines() if listed.is_file() else []
    return names if len(names) == classes else [str(number) for number in range(classes)]
