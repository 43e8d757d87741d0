"""Tell from a heading's words what its column measures, and for which model or setting."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from tfdist.util.durations import UNIT, unit_seconds

RATE, DEVICE_RATE, STEP_RATE = (
    "images_per_second",
    "images_per_second_per_device",
    "steps_per_second",
)
STEP_TIME, EPOCH_TIME, TOTAL_TIME, WALL_TIME = "step_time", "epoch_time", "total_time", "wall_time"
NODE_RATE, SPEEDUP = "images_per_second_per_node", "speedup"
RATES = (RATE, DEVICE_RATE, NODE_RATE, STEP_RATE, SPEEDUP)
TIMES = (STEP_TIME, EPOCH_TIME, TOTAL_TIME, WALL_TIME)
SPEEDS = (*RATES[:3], STEP_TIME, STEP_RATE, EPOCH_TIME, TOTAL_TIME, WALL_TIME, SPEEDUP)
"""Of these, the first that a table has gives its speed."""
ACCURACY, ERROR, TOP5_ACCURACY, TOP5_ERROR = "accuracy", "error", "top5_accuracy", "top5_error"
KINDS = (*SPEEDS, ACCURACY, ERROR, TOP5_ACCURACY, TOP5_ERROR)
OWN_KEYS = {
    "images_per_second": RATE,
    "step_seconds": STEP_TIME,
    "epoch_seconds": EPOCH_TIME,
    "train_seconds": TOTAL_TIME,
    "wall_seconds": WALL_TIME,
    "val_accuracy": ACCURACY,
    "val_top5_accuracy": TOP5_ACCURACY,
}
"""A column with one of tfdist's own headings is the only one of its kind."""
MAX_HEADING = 200


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W\d_])(?:{pattern})(?![^\W\d_])", re.IGNORECASE)


_PER = r" ?(?:/|per) ?"
_SECOND = r"s(?:ec(?:ond)?s?)?"
_STEP = r"steps?|it(?:er(?:ation)?)?s?|(?:mini-?)?batch(?:es)?"
_PER_PART = re.compile(
    r"(?:/|\bper|\beach)[ -]?(?:(node|host|machine)|[gt]pu|device|replica|worker|rank|card|chip)\b",
    re.I,
)
_SCALED = re.compile(r"(?<![\w-])(M|[x×*] ?10[\d^,]*|10\^\d|1e\d|1,?000s?|[Mm]illions?)(?![\w-])")
_STEP_RATE = _word(rf"(?:{_STEP}){_PER}{_SECOND}")
_RATE = _word(
    rf"(?:images?|imgs?|ims?|samples?|examples?|frames"
    rf"|seq(?:uence)?s?|sentences)(?:{_PER}| ?){_SECOND}(?<!ss)|[if]ps"
)
_THROUGHPUT = _word("throughput")
_LENGTH = re.compile(rf"(?:/|per |(?<![\w-]))(\d{{1,9}})[ -]?(epochs?|{_STEP})\b", re.I)
_PER_STEP = re.compile(rf"(?:/|\bper) ?(?:{_STEP})\b", re.I)
_PER_EPOCH = re.compile(r"(?:/|\bper) ?epoch\b", re.I)
_STEP_WORD = _word(r"steps?|it(?:er(?:ation)?)?s?")
_EPOCH_WORD = _word("epoch")
_TIME = _word("(?:run|wall|step|epoch|train|batch ?)?times?|duration|elapsed|latency")
_UNIT = re.compile(rf"(?<![\w-])({UNIT})(?![\w-])", re.I)
_WALL = _word("wall(?:[ -]?clock|time)?")
_TOP = _word(r"(?:top|(?<=@))[ -]?([15])(?!\d)")
_ACCURACY = _word("acc(?:uracy)?")
_ERROR = _word("err(?:or)?(?: rate)?")
_HELD_OUT = _word("val(?:id(?:ation)?)?|test|eval|final|best")
_TRAINING = _word("train(?:ing)?")
_FILLER = _word(
    "total|global|aggregate|overall|mean|average|avg|median|measured|train(?:ing)?|speed|run|taken"
    "|perf(?:ormance)?|execution|in|of|to|for|the|with|hh?:mm(?::ss)?|mm?:ss"
)
_DERIVED = (
    "speed[ -]?ups?|eff(?:iciency)?|scaling|ratio|gain|factor|std(?:d?ev)?|sd|sem|var(?:iance)?|ci"
    "|err(?:or)?|low(?:er)?|high(?:er)?|min(?:imum)?|max(?:imum)?|ideal|linear|expected|projected"
    "|predicted|cost|price|usd|mem(?:ory)?|[mg]i?b|loss|power|energy|util(?:i[sz]ation)?|percent"
    "|k|thousands?|tokens?|[gt]?flops?|augmented|target|per|lr|rate|params|parameters|size|count"
    "|number|id|index|year|overhead|increase|share|normali[sz]ed|relative|theoretical|peak|local"
    "|single[ -]?(?:gpu|device|node)|drop|diff(?:erence)?|delta|gap|change"
)
_NOT_A_MEASURE = re.compile(rf"{_word(_DERIVED).pattern}|[/%$±]", re.I)
_NOT_A_SCORE = _word("epochs?|steps?|iter(?:ation)?s?|time")
_OTHER_QUANTITY = _word(
    "memory|cost|price|speed[ -]?ups?|efficiency|power|energy|loss|utili[sz]ation"
)
_OF_ONE_DEVICE = re.compile(r"^(gpu|device|worker|rank|node)$", re.I)
_NOT_TRAINING = _word("inference|eval(?:uation)?|val(?:id(?:ation)?)?|test|forward|backward")
_PART_OF_A_TIME = _word(
    "comm(?:unication)?s?|comp(?:ute|utation)?|all[ -]?reduce|sync|data|input|io|load(?:ing)?|wait"
    "|start(?:[ -]?up)?|end|finish|warm[ -]?up|compil(?:e|ation)|queue|idle|lost|spent|saved|limit"
    "|date|stamp|gpus?|devices?|cpu|core|node"
)


@dataclass(frozen=True)
class Measure:
    kind: str
    variant: str = ""
    """This is the rest of the heading, such as ResNet-50 or fp16."""
    unit: float | None = None
    """A time is in units of this many seconds."""
    length: tuple[str, int] | None = None
    """A total time is for this many of "epochs" or "steps"."""


class _Words:
    """A _Words holds what is left of a heading as its known phrases are taken out."""

    def __init__(self, heading: str) -> None:
        text = unicodedata.normalize("NFKC", heading[:MAX_HEADING]).replace("_", " ")
        camel = text.isalpha() and re.search("Time|Per|Throughput|Acc", text)
        self.left = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text) if camel else text

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.search(self.left)
        self.left = pattern.sub(" ", self.left)
        return found

    def rest(self) -> str:
        self.take(_FILLER)
        return " ".join(
            re.sub(r"[()\[\]{}]|(?<!\w)[-–:,.*@]|[-–:,.*](?!\w)", " ", self.left).split()
        )


@lru_cache(4096)
def measure_of(heading: str, *, prose: bool = False) -> Measure | None:
    """Return what a heading names, if it is a measure. `prose` may hold any other words."""
    words = _Words(heading)
    if found := _rate(words) or _time(words):
        rest = words.rest()
        # The M of "YOLO M (img/s)" is a model's size, and that of "(M img/s)" a million.
        scaled = bool(re.search(rf"[(\[][^)\]]*{_SCALED.pattern}", heading[:MAX_HEADING]))
        blockers = [
            _NOT_A_MEASURE,
            _NOT_TRAINING,
            *[_SCALED] * scaled,
            *[_PART_OF_A_TIME] * (found.kind in TIMES),
        ]
    elif found := _accuracy(words := _Words(heading.replace("%", " "))):
        rest, blockers = words.rest(), [_NOT_A_MEASURE, _NOT_A_SCORE]
    else:
        return None
    blockers += [_OF_ONE_DEVICE] * (found.kind == RATE)
    if not prose and any(blocker.search(rest) for blocker in blockers):
        return None
    return Measure(found.kind, "" if prose else rest, found.unit, found.length)


def chosen_measure(kind: str, heading: str) -> Measure:
    """Return the measure of a column whose kind the user gave. Its heading may have the unit."""
    words = _Words(heading)
    unit = words.take(_UNIT) if kind in TIMES else None
    return Measure(kind, heading, unit_seconds(unit[1]) if unit else None)


def may_name_a_series(heading: str) -> bool:
    """Tell whether a heading could be a model's or a setting's name, with no word of a quantity."""
    text = _Words(heading).left
    return bool(text.strip()) and not (_NOT_A_MEASURE.search(text) or measure_of(text, prose=True))


def names_another_quantity(title: str) -> bool:
    return bool(_OTHER_QUANTITY.search(title)) and not measure_of(title, prose=True)


def _rate(words: _Words) -> Measure | None:
    before = words.left
    part, steps, rate = words.take(_PER_PART), words.take(_STEP_RATE), words.take(_RATE)
    # "Throughput (s/epoch)" is a time, whatever it is called.
    in_time = re.search(rf"[(\[](?:{UNIT})[)\]]|(?<![\w/-])(?:{UNIT}){_PER}", words.left, re.I)
    if words.take(_THROUGHPUT) and in_time and not (steps or rate):
        return None
    if steps or rate or _THROUGHPUT.search(before):
        by_part = NODE_RATE if part and part[1] else DEVICE_RATE
        return Measure(STEP_RATE if steps else by_part if part else RATE)
    words.left = before
    return None


def _time(words: _Words) -> Measure | None:
    length = words.take(_LENGTH)
    per_step, per_epoch = words.take(_PER_STEP), words.take(_PER_EPOCH)
    wall = _WALL.search(words.left)
    time, bracketed = words.take(_TIME), re.search(r"[(\[]\w+[)\]]", words.left)
    unit = words.take(_UNIT)
    words.take(_WALL)
    joined = time[0].lower() if time else ""
    step = per_step or words.take(_STEP_WORD) or joined.startswith(("step", "batch"))
    epoch = per_epoch or words.take(_EPOCH_WORD) or joined.startswith("epoch")
    # A lone letter is more likely a model's size, as in YOLO s, and min a minimum.
    clear = unit and (
        bracketed or step or epoch or unit[1].lower() not in ("s", "m", "h", "d", "min")
    )
    if not (time or clear):
        return None
    kind = STEP_TIME if step else EPOCH_TIME if epoch else WALL_TIME if wall else TOTAL_TIME
    counted = "epochs" if length and length[2].lower().startswith("e") else "steps"
    span = (counted, int(length[1])) if length and int(length[1]) else None
    return Measure(kind, unit=unit_seconds(unit[1]) if unit else None, length=span)


def _accuracy(words: _Words) -> Measure | None:
    top, accuracy, error = words.take(_TOP), words.take(_ACCURACY), words.take(_ERROR)
    held_out = words.take(_HELD_OUT)
    # "Error" alone is more likely the length of a whisker.
    if not (top or accuracy or (error and held_out)) or (accuracy and error):
        return None
    if _TRAINING.search(words.left):
        return None
    if top and top[1] == "5":
        return Measure(TOP5_ERROR if error else TOP5_ACCURACY)
    return Measure(ERROR if error else ACCURACY)


def inverts(kind: str, other: str) -> bool:
    """Tell whether one of two kinds of speed is a time and the other a rate."""
    return {kind, other} <= {*SPEEDS} and (kind in TIMES) != (other in TIMES)
