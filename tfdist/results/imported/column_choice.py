"""Hold what --columns says of a table's columns, and word that flag for a refusal."""

import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from tfdist.util.errors import InputError, suggest

ColumnsGiven = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None
IGNORE = "ignore"

_COUNT = re.compile(r"[0-9]{1,9}")
_CONSTANTS = {
    **dict.fromkeys(("devices", "nodes", "devices_per_node", "epochs", "steps"), _COUNT),
    **dict.fromkeys(("batch_size", "global_batch_size"), _COUNT),
    "mode": re.compile("strong|weak"),
    "time_unit": re.compile("ms|s|min|h|d"),
}
"""In place of a heading, these keys may be given one value for every row."""


def normalise_name(heading: str) -> str:
    """Keep only letters and digits, so that "# GPUs" is `numbergpus` and "Img/s" is `imgpers`."""
    text = unicodedata.normalize("NFKC", heading).lower()
    for sign, word in (("/", "per"), ("#", "number"), ("$", "usd")):
        text = text.replace(sign, word)
    return re.sub(r"[\W_]", "", text)


class ColumnChoice:
    """A ColumnChoice serves all the tables of a command. Each takes the headings that it has."""

    def __init__(self, given: ColumnsGiven = None, keys: Collection[str] = ()) -> None:
        self._pairs = [(_key(key, keys), text.strip()) for key, text in _pairs(given)]
        self._unused = {pair for pair in self._pairs if not _is_constant(*pair)}

    def columns(self, header: Sequence[str]) -> list[tuple[str, int]]:
        """Return each key whose heading is in `header`, with its column."""
        found = []
        names = list(map(normalise_name, header)) if self._pairs else []
        for key, text in self._pairs:
            name = normalise_name(text)
            exact = [index for index, heading in enumerate(header) if heading == text]
            alike = [index for index, other in enumerate(names) if name and other == name]
            if indices := exact or alike:
                found += [(key, index) for index in indices]
                self._unused.discard((key, text))
        return found

    def constants(self, header: Sequence[str]) -> dict[str, str]:
        named = {key for key, _ in self.columns(header)}
        return {k: text for k, text in self._pairs if k not in named and _is_constant(k, text)}

    @property
    def unfound(self) -> str:
        """Return a sentence about a heading that no table has had so far, or else nothing."""
        pairs = sorted(self._unused)
        return "".join(
            f"No table has the heading {text!r} of --columns {k}." for k, text in pairs[:1]
        )

    def check_used(self) -> None:
        if self._unused:
            cause = self.unfound
            raise InputError(cause[0].lower() + cause[1:], "Copy the heading from the table.")


def columns_flag(pairs: Iterable[tuple[str, str]]) -> str:
    return f"--columns {shlex.quote(','.join(f'{key}={heading}' for key, heading in pairs))}"


def _pairs(given: ColumnsGiven) -> list[tuple[str, str]]:
    if isinstance(given, Mapping):
        lists = {k: one if isinstance(one, list | tuple) else [one] for k, one in given.items()}
        return [(key, str(text)) for key, texts in lists.items() for text in texts]
    pairs = []
    for text in [given] if isinstance(given, str) else given or ():
        # A heading may hold a comma, so only one before the next key divides.
        for part in re.split(r",(?=\s*[\w-]+\s*=)", text):
            key, _, heading = part.partition("=")
            if not heading.strip():
                raise InputError(
                    f"--columns cannot be {part!r}.",
                    "Give KEY=HEADING, as in --columns 'devices=GPUs,epoch_time=Seconds'.",
                )
            pairs.append((key, heading))
    return pairs


def _key(text: str, keys: Collection[str]) -> str:
    if (key := text.strip().lower().replace("-", "_")) not in (*keys, IGNORE):
        raise InputError(
            f"--columns has no key named {text.strip()!r}.",
            f"The key comes first, as in devices=GPUs. {suggest(key, (*keys, IGNORE))}",
        )
    return key


def _is_constant(key: str, text: str) -> bool:
    return key in _CONSTANTS and bool(_CONSTANTS[key].fullmatch(text))
