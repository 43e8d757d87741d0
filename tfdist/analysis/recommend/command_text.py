"""Write the `tfdist train` command that runs a set-up."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfdist.analysis.equal_work import LEARNING_OPTIONS
from tfdist.analysis.point import Point
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.recommend.training_length import TrainingLength
from tfdist.analysis.trained_work import is_users_training
from tfdist.spec.run_spec import RunSpec, flag


def command_for(
    point: Point,
    length: TrainingLength,
    reference: Point | None,
    pricing: Pricing,
    *,
    for_here: bool = False,
) -> str | None:
    """Return the command. One that is `for_here` need only work in the current folder."""
    if (spec := point.spec) is None:
        return None
    subject = {"script": None} if spec.script else {"model": point.model, "dataset": point.dataset}
    values: dict[str, Any] = {**subject, "strategy": point.strategy, "devices": point.devices}
    if point.nodes > 1:
        values["nodes"] = point.nodes
        if point.unevenly_placed or point.devices == point.nodes * (point.devices_per_node or 0):
            values["devices_per_node"] = point.devices_per_node
    values |= point.settings
    if point.servers:  # TF_CONFIG may have placed them, and no option.
        apart = bool(point.server_nodes) or None
        values |= {"parameter_servers": point.servers, "separate_servers": apart}
    values |= {"data_dir": spec.data_dir, **spec.labelling._asdict()}
    values |= dict.fromkeys(("seconds", "steps", "warmup_seconds", "warmup_steps"))
    if spec.script:
        script = (for_here and script_from_here(spec)) or Path(spec.code_dir or "", spec.script)
        values |= {"script": script, "script_args": None}
    else:
        values["code_dir"] = spec.code_dir
    if is_users_training(spec):
        # The default trainer depends on what the user's functions return.
        values["trainer"] = None if spec.script else point.trainer
    values |= {"epochs": None if length.of_script else length.epochs}
    values |= {"target_accuracy": None, "stop_at_target": None}
    if length.examples and point.dataset == "synthetic":
        values["dataset_size"] = length.examples
    # The reference's --epochs is taken too, since the learning-rate schedule spans them.
    if reference:
        values |= {name: reference.settings.get(name) for name in sorted(LEARNING_OPTIONS)}
        epochs = None if reference.epochs == reference.script_epochs else reference.epochs
        values |= {"epochs": epochs, "target_accuracy": length.target_accuracy}
        values["stop_at_target"] = True
    values |= {
        "price_per_gpu_hour": pricing.per_gpu_hour,
        "price_per_node_hour": pricing.per_node_hour,
        "instance": pricing.instance and pricing.instance.name,
        "spot": pricing.spot or None,
    }
    arguments = ["--", *shlex.split(spec.script_args)] if spec.script_args else []
    return shlex.join(["tfdist", "train", *flags_of(values), *arguments])


def script_from_here(spec: RunSpec) -> Path | None:
    """Return the script's path from the current folder, if it lies within that."""
    script = Path(spec.code_dir or "", spec.script or "")
    return script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else None


def flags_of(values: dict[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, bool):
            yield flag(name if value else f"no_{name}")
        elif value is not None:
            yield flag(name)
            yield ",".join(map(str, value)) if isinstance(value, list) else str(value)
