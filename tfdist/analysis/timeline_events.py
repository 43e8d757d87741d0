"""Stream the events of a Chrome trace, however long the file is and wherever it was cut off."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tfdist.util.errors import InputError

PIECE_BYTES = 2**18
MAX_EVENT_CHARACTERS = 2**16
MAX_DAMAGED = 1000

NOT_A_TIMELINE = "Give the file that HOROVOD_TIMELINE or horovodrun --timeline-filename named."
_OPENING = re.compile(r'\s*\[|\s*\{.*?"traceEvents"\s*:\s*\[', re.DOTALL)
_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()


class ChromeTraceReader:
    """A ChromeTraceReader yields lists of events, and then sets `truncated` and `damaged`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.truncated = True
        self.damaged = 0
        self._wrapped = False

    def __iter__(self) -> Iterator[list[Any]]:
        rest = None
        for piece in self._pieces():
            if rest is None:
                piece, rest = self._after_opening(piece), ""
            text = rest + piece
            events, rest = self._parse_in_bulk(text) or self._parse_singly(text, final=False)
            yield events
            if self._wrapped and not self.truncated:
                return
        if rest is None:
            raise InputError(f"{self.path} is empty.", NOT_A_TIMELINE)
        yield self._parse_singly(rest, final=True)[0]

    def _pieces(self) -> Iterator[str]:
        try:
            with ExitStack() as stack:
                raw = stack.enter_context(self.path.open("rb"))
                compressed = raw.peek(2).startswith(b"\x1f\x8b")
                file = stack.enter_context(gzip.GzipFile(fileobj=raw)) if compressed else raw
                head = file.read(4)
                decoder = codecs.getincrementaldecoder(json.detect_encoding(head))("replace")
                # With read1, a compressed file that was cut still gives all that it has.
                while data := head + file.read1(PIECE_BYTES):
                    head = b""
                    yield decoder.decode(data)
        except (EOFError, zlib.error):
            return
        except OSError as error:
            problem = error.strerror or str(error)
            raise InputError(f"{self.path} cannot be read: {problem}.", NOT_A_TIMELINE) from None

    def _after_opening(self, text: str) -> str:
        if not (opening := _OPENING.match(text)):
            raise InputError(f"{self.path} is not a list of trace events.", NOT_A_TIMELINE)
        self._wrapped = "{" in opening[0]
        return text[opening.end() :]

    def _parse_in_bulk(self, text: str) -> tuple[list[Any], str] | None:
        """Parse all events up to the last "}," at once, which is several times faster.

        Return them with the rest of `text`, or None if that part is not valid JSON.
        """
        end = text.rfind("},") + 1
        try:
            events = json.loads("[" + text[:end].lstrip(", \t\r\n") + "]")
        except (ValueError, RecursionError):
            return None
        return (events, text[end:]) if events else None

    def _parse_singly(self, text: str, final: bool) -> tuple[list[Any], str]:
        """Parse one event at a time, skip damaged ones, and return them with the unread text."""
        events: list[Any] = []
        position = 0
        while (gap := _BETWEEN.match(text, position)) and (position := gap.end()) < len(text):
            if text[position] == "]":
                self.truncated = False
                if self._wrapped:
                    break
                position += 1
                continue
            try:
                event, position = _DECODER.raw_decode(text, position)
            except (ValueError, RecursionError):
                if not final and len(text) - position < MAX_EVENT_CHARACTERS:
                    return events, text[position:]
                self.truncated = True
                if "}" not in text[position:].rstrip("}") and final:
                    break  # The file ends inside this event.
                self._count_damage()
                if (position := text.find("{", position + 1)) < 0:
                    break
            else:
                self.truncated = True
                events.append(event)
        return events, ""

    def _count_damage(self) -> None:
        self.damaged += 1
        if self.damaged > MAX_DAMAGED:
            raise InputError(
                f"{self.path} is not valid JSON in over {MAX_DAMAGED:,} places.", NOT_A_TIMELINE
            )
