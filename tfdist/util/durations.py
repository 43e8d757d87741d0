"""Parse a length of time as people write it."""

import re

UNIT = (
    r"m(?:illi)?s(?:ec(?:ond)?s?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?"
)
_PART = rf"(\d{{1,12}}(?:\.\d+)?)\s*({UNIT})(?![a-z])\.?,?\s*"
_CLOCK = r"(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)"
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def unit_seconds(unit: str) -> float:
    return 0.001 if unit.lower().startswith(("ms", "mil")) else _SECONDS[unit[0].lower()]


def duration_seconds(text: str) -> float | None:
    """Parse 45m, 83 ms, 5h9min, 1:30:00 or "1 day, 2:03:04". Return None for anything else."""
    plain = re.sub(r"^(\d+)-(?=\d+:)", r"\1d", text.strip().lower())  # Slurm writes 1-02:00:00.
    whole = re.fullmatch(rf"(?:{_PART})*(?P<clock>{_CLOCK})?", plain, re.ASCII)
    if not (plain and whole):
        return None
    clock = whole["clock"] or ""
    parts = re.findall(_PART, plain.removesuffix(clock))
    parts += zip(clock.split(":"), "hms", strict=True) if clock else ()
    return sum(float(size) * unit_seconds(unit) for size, unit in parts)
