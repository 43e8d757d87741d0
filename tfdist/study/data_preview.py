"""Check the options of `tfdist data preview`, and have the picture drawn in another process."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfdist.data.prepare import prepare_dataset
from tfdist.spec import entry_points
from tfdist.spec.run_spec import SYNTHETIC, make_spec
from tfdist.study.workload_checks import check_augmentation, check_images
from tfdist.study.workloads import summarise_data
from tfdist.util.errors import InputError
from tfdist.util.subprocess_call import call_in_subprocess

COPIES = 5
MAX_COPIES = 16


def draw_preview(
    values: Mapping[str, Any], examples: int, out: Path, say: Callable[[str], None]
) -> None:
    spec = make_spec(values)
    if spec.augments and "augment_copies" not in values:
        spec = make_spec({**values, "augment_copies": COPIES})
    if spec.augment_copies > MAX_COPIES:
        raise InputError(f"a preview has room for {MAX_COPIES} copies.", "Lower --augment-copies.")
    if spec.dataset == SYNTHETIC and spec.data_dir:
        raise InputError("--data-dir needs a dataset.", "Name one, such as --dataset folder.")
    check_augmentation(spec)
    real = spec.dataset != SYNTHETIC
    prepared = prepare_dataset(spec.dataset, spec.data_dir, say, spec.labelling) if real else None
    check_images(spec, prepared)
    summary = summarise_data(spec, prepared)
    check_augmentation(spec, spec.resized(summary.shape))
    request = {
        "spec": spec.model_dump(mode="json", exclude_defaults=True),
        "summary": summary.model_dump(mode="json"),
        "prepared": prepared and prepared.model_dump(mode="json"),
        "examples": examples,
        "out": str(out.absolute()),
    }
    call_in_subprocess(entry_points.DRAW_PREVIEW, json.dumps(request))
