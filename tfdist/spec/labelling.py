"""Describe what the user has said of a folder's labels and splits."""

import re
from typing import NamedTuple

FROM_FOLDERS = "folders"
FROM_NAMES = "names"
NO_VALIDATION = "none"
# This drops a number at either end of a name: cat.12, 001_cat, great_dane_7 or cat (3).
_NAME_BUT_NUMBER = r"^(?:\d+[\W_]+(?=[^\W\d]))?(.*?)[\W_]*(?:\d+\W*)?$"


class Labelling(NamedTuple):
    """A Labelling holds the options that settle what a folder's structure leaves open."""

    labels: str | None = None
    train_on: str | None = None
    validate_on: str | None = None

    @property
    def name_pattern(self) -> re.Pattern[str] | None:
        """Return the pattern whose first group is the label, if labels are in the file names."""
        word, _, pattern = (self.labels or "").partition(":")
        return re.compile(pattern or _NAME_BUT_NUMBER) if word == FROM_NAMES else None


UNSAID = Labelling()
