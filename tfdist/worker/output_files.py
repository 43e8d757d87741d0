"""Write a trained model's files, on another disk if the one that was asked for fails."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from tfdist.results.store import RunFolder
from tfdist.util.cache import spare_folders

Writer = Callable[[Path], None]


def write_outputs(
    outputs: Mapping[str, Path], writers: Mapping[str, Writer], folder: RunFolder | None
) -> dict[str, Path]:
    """Write each option's file. Return where those lie that had to go elsewhere."""
    kept = {}
    for option, path in outputs.items():
        try:
            writers[option](path)
        except OSError:
            own = f"tfdist-{uuid.uuid4().hex[:8]}"
            places = [folder.output(option, path)] if folder else []
            places += [spare / own / path.name for spare in spare_folders()]
            if not (place := _first_to_take(writers[option], places)):
                raise
            kept[option] = place
    return kept


def _first_to_take(write: Writer, places: list[Path]) -> Path | None:
    for place in places:
        with suppress(OSError):
            write(place)
            return place
    return None
