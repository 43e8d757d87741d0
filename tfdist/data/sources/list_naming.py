"""Find how a list names its images: its delimiter, its header, the column and their folder."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfdist.data.listing import named_as_image
from tfdist.data.sources.image_tree import Folder
from tfdist.data.sources.split_names import is_only_a_role, role_of
from tfdist.util.csv_file import CsvFile, CsvRow

_WHOLE_LINE = "\x1f"  # No list holds this character, so under it a line is one cell.
# The comma comes late, since it also turns up in numbers and names.
DELIMITERS = "\t;|, "
MAX_COLUMNS = 2000
PATH_COLUMNS = ("path", "filepath", "fullpath", "imagepath", "file", "filename", "image")
LABEL_COLUMNS = ("label", "class", "category", "target", "labels", "classname", "classid")
_ID_COLUMN = re.compile(r"(image|img|file|photo)?(id|name|number)?(code)?")


@dataclass(frozen=True)
class ImageNaming:
    """An ImageNaming says which column of a list names the images, and where they lie."""

    delimiter: str
    column: int
    start: int
    """This is the index of the first of the opening rows that names an image."""
    base: Path | None
    """The names are paths from this folder. Without one, each has to be looked up."""


def find_naming(file: CsvFile, scope: Folder) -> ImageNaming | None:
    by_path = _by_paths(file, scope)
    if by_path and by_path[0]:
        return by_path[1]
    # If nothing is found, rows that look like paths are kept, so that each is named as missing.
    return _by_names(file, scope) or (by_path[1] if by_path else None)


def _by_paths(file: CsvFile, scope: Folder) -> tuple[bool, ImageNaming] | None:
    """Find a column of paths with extensions, and say whether most of them lead to files."""
    beside = file.path.parent
    bases = dict.fromkeys((beside, beside / "images", file.path.with_suffix(""), scope.path))
    unfound = None
    for delimiter in _WHOLE_LINE + DELIMITERS:
        rows = file.opening(delimiter)
        least = 1 if delimiter == _WHOLE_LINE else 2
        naming = (len(r.cells) >= least and any(map(named_as_image, r.cells)) for r in rows)
        if (start := next((i for i, names in enumerate(naming) if names), None)) is None:
            continue
        heading_row = find_header(rows[:start])
        keys = list(map(heading_key, heading_row.cells)) if heading_row else []
        columns = [i for i, cell in enumerate(rows[start].cells) if named_as_image(cell)]
        named = (i for name in PATH_COLUMNS for i in columns if keys[i : i + 1] == [name])
        column = next(named, columns[0])
        sample = [slashed(row.cells[column]) for row in rows[start:] if len(row.cells) > column]
        # Path.is_file would raise for a name that is too long.
        hits = {base: sum(os.path.isfile(base / name) for name in sample) for base in bases}  # noqa: PTH113
        base = max(bases, key=hits.__getitem__)
        if 2 * hits[base] > len(sample):
            return True, ImageNaming(delimiter, column, start, base)
        if delimiter != _WHOLE_LINE:
            unfound = unfound or (False, ImageNaming(delimiter, column, start, base))
    return unfound


def _by_names(file: CsvFile, scope: Folder) -> ImageNaming | None:
    """Find the column that names the most images, if most of its cells name one."""
    best, most = None, (0, False)
    for delimiter in DELIMITERS:
        rows = file.opening(delimiter)
        for column in range(min(max((len(row.cells) for row in rows), default=0), MAX_COLUMNS)):
            hits = {
                index: found[0]
                for index, row in enumerate(rows)
                if column < len(row.cells)
                and len(found := look_up(scope, row.cells[column], row.cells)) == 1
            }
            if not hits or 2 * len(hits) <= len(rows) - (start := min(hits)):
                continue
            heading_row = find_header(rows[:start])
            heading = "".join(heading_row.cells[column : column + 1]) if heading_row else ""
            is_id = bool(heading) and bool(_ID_COLUMN.fullmatch(heading_key(heading)))
            # Any table may hold numbers that happen to be the names of images.
            if (
                heading_row
                and not is_id
                and rows[start].cells[column].isdecimal()
                and (not heading or scope.class_names or len(heading_row.cells) > 2)
            ):
                continue
            if (score := (len(set(hits.values())), is_id)) > most:
                best, most = ImageNaming(delimiter, column, start, None), score
    return best


def look_up(scope: Folder, name: str, cells: Sequence[str]) -> list[str]:
    """Return the images of this name. Of several, another cell may name the folder."""
    found = scope.matching(slashed(name))
    if len(found) < 2:
        return found
    roles = {role_of(cell) for cell in cells if is_only_a_role(cell)}
    return [
        p for p in found if parent_name(p) in cells or role_of(parent_name(p)) in roles
    ] or found


def find_header(above: Sequence[CsvRow]) -> CsvRow | None:
    """Pick the header from these rows. Titles may stand above it, and pathless rows below."""
    wide = [row for row in reversed(above) if sum(map(bool, row.cells)) > 1]
    known = [
        row
        for row in wide
        if {*map(heading_key, row.cells)} & {*PATH_COLUMNS, *LABEL_COLUMNS, "id"}
    ]
    return next(iter(known or wide), None)


def heading_key(heading: str) -> str:
    """Keep a heading's letters and digits, less any unit in brackets: "Age (years)" is `age`."""
    return re.sub(r"\([^()]*\)|[\W_]", "", heading.lower())


def parent_name(path: str) -> str:
    return path.rpartition(os.sep)[0].rpartition(os.sep)[2]


def slashed(path: str) -> str:
    return path.replace("\\", "/")
