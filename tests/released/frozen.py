"""Read what the release left, and compare today's product with it."""

import json
import re
import shutil
from pathlib import Path

FORMAT_1 = Path(__file__).parent / "format1"


def frozen(name):
    return json.loads((FORMAT_1 / name).read_text())


def stored_records(folder):
    """Each record as plain JSON, by the name of its folder."""
    paths = sorted(Path(folder).glob("runs/*/record.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


def write_model(folder):
    """The fixture is no .py file, since a formatter would change its hash."""
    shutil.copy(FORMAT_1 / "tiny.py.txt", folder / "tiny.py")


def broken(released, today, path=""):
    """What `today` has lost or changed, at any depth. A new key breaks nothing."""
    if isinstance(released, dict) and isinstance(today, dict):
        gone = [f"{path}/{key} is gone" for key in released if key not in today]
        kept = (key for key in released if key in today)
        return gone + [
            x for key in kept for x in broken(released[key], today[key], f"{path}/{key}")
        ]
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        pairs = enumerate(zip(released, today, strict=True))
        return [x for index, pair in pairs for x in broken(*pair, f"{path}/{index}")]
    # Identifiers hash JSON, in which 0, 0.0 and false all differ.
    same = json.dumps(released) == json.dumps(today)
    return [] if same else [f"{path} was {released!r}, and is {today!r}"]


def key_paths(value, path=""):
    """Every key at any depth, such as points[].devices."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    items = {re.sub(r"^\.", "", f"{path}.{key}"): item for key, item in value.items()}
    return {*items, *(found for name, item in items.items() for found in key_paths(item, name))}
