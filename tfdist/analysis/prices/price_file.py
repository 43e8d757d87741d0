"""Read the user's prices from a table with the columns of `tfdist prices --format csv`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfdist.analysis.prices.calendar_dates import has_come, last_day
from tfdist.analysis.prices.catalog import MAX_PRICE, UNDATED, Price, shipped_prices
from tfdist.results.imported.headings import Headings, read_table
from tfdist.results.imported.table_numbers import is_given, read_numbers
from tfdist.results.imported.tabular import FoundTable, TableRow, quoted
from tfdist.util.csv_file import TRUTH_WORDS
from tfdist.util.errors import InputError

DEFAULT_PROVIDER = "own"
MAX_COUNT = 4096

_TEXTS = (
    *("source_url", "spot_source", "spot_date", "spot_source_url", "interconnect"),
    *("retirement_date", "retirement_source"),
)
_SIZES = ("memory_gib", "gpu_memory_gb", "interconnect_gb_per_s")
_SWITCHES = ("arm_host", "spot_only", "retired")
_OF_THE_GPU = ("gpu_memory_gb", "interconnect", "interconnect_gb_per_s")
_OF_THE_MACHINE = ("memory_gib", "arm_host", "spot_only")
_OF_ITS_RETIREMENT = ("retired", "retirement_date", "retirement_source")

_HOURLY = r"(price|cost|usd)+(in)?(usd)?(per(h|hr|hour))?(in)?(usd)?|hourly(price|cost|rate)(usd)?"
_HEADINGS: Headings = {
    "instance": (r"(instance|machine|vm)(type|name)?", r"name"),
    "usd_per_hour": (rf"(ondemand)?({_HOURLY})|ondemand",),
    "spot_usd_per_hour": (rf"(spot|preemptible)({_HOURLY})?",),
    "provider": (r"cloud",),
    "gpus": (r"(number(of)?|num)?(gpus|accelerators)|(gpu|accelerator)count",),
    "gpu": (r"(gpu|accelerator)(model|type|name)?",),
    "vcpus": (r"v?cpus?|cores",),
    "includes_host": (),
    "most_per_vm": (),
    "region": (r"zone|location",),
    "source": (),
    "date": (r"asof",),
    **dict.fromkeys((*_TEXTS, *_SIZES, *_SWITCHES), ()),
}
_REQUIRED = {
    "instance": "a machine's name",
    "gpus": "its GPUs",
    "usd_per_hour": "its US dollars per hour",
}


def load_catalog(user_file: Path | None, warn: Callable[[str], None]) -> dict[str, Price]:
    """Return every price by its lower-case name. One in `user_file` replaces a shipped one."""
    prices = [*shipped_prices(), *(read_prices(user_file, warn) if user_file else ())]
    return {price.name.lower(): price for price in prices}


def read_prices(path: Path, warn: Callable[[str], None]) -> list[Price]:
    table = read_table(path, _HEADINGS, _REQUIRED, warn)
    numbers = {
        key: read_numbers(table, key, "price" if "usd" in key else "count", warn)
        for key in ("usd_per_hour", "spot_usd_per_hour", "gpus", "vcpus", "most_per_vm")
    }
    facts = _facts(table, warn)
    shipped = {price.name.lower(): price for price in shipped_prices()}
    prices: dict[str, tuple[TableRow, Price]] = {}
    for row in table.rows:
        values = {
            key: column[row.number] for key, column in numbers.items() if row.number in column
        }
        price = _price(table, row, values)
        price = _with_facts(price, facts[row.number], shipped.get(price.name.lower()))
        earlier, same = prices.setdefault(price.name.lower(), (row, price))
        if same != price:
            problem = f"is also in row {earlier.number}"
            raise table.error(row, "instance", problem, "Give each price a name of its own.")
    return [price for _, price in prices.values()]


def _price(table: FoundTable, row: TableRow, values: dict[str, float]) -> Price:
    for key, value in values.items():
        least, most = int(key == "most_per_vm"), MAX_PRICE if "usd" in key else MAX_COUNT
        if not least <= value <= most:
            raise table.error(row, key, "is out of range", f"Give {least} to {most:,}.")
    if "usd_per_hour" not in values:
        raise table.error(row, "usd_per_hour", "gives no price", "Give US dollars per hour.")
    gpu = table.text(row, "gpu") if is_given(table.text(row, "gpu")) else None
    gpus = int(values.get("gpus", 0))
    if gpu and not gpus:
        raise table.error(row, "gpus", f"does not count its {gpu} GPUs", "Give those of one VM.")
    includes_host = TRUTH_WORDS.get((table.text(row, "includes_host") or "true").lower())
    if includes_host is None:
        raise table.error(row, "includes_host", "is not true or false", "Write one of them.")
    if not includes_host and gpus != 1:
        raise table.error(row, "gpus", "must be 1 where the host is not included", "Price one GPU.")
    instance = table.text(row, "instance") or (None if includes_host else gpu)
    if not instance:
        raise table.error(row, "instance", "names nothing", "Give the name for --instance.")
    return Price(
        provider=(table.text(row, "provider") or DEFAULT_PROVIDER).lower(),
        instance=instance,
        gpu=gpu,
        gpus=gpus,
        vcpus=int(values.get("vcpus", 0)) or None,
        usd_per_hour=values["usd_per_hour"],
        spot_usd_per_hour=values.get("spot_usd_per_hour"),
        includes_host=includes_host,
        most_per_vm=int(values.get("most_per_vm", Price.most_per_vm)),
        region=table.text(row, "region"),
        source=table.text(row, "source") or table.path.name,
        date=table.text(row, "date") or UNDATED,
        from_user=True,
    )


def _facts(table: FoundTable, warn: Callable[[str], None]) -> dict[int, dict[str, Any]]:
    """Return what each row says beside its price, by row number.

    No bill depends on these columns, and a file may use their headings in its own way. So what
    cannot be read is left out with a warning.
    """
    facts: dict[int, dict[str, Any]] = {row.number: {} for row in table.rows}
    for key in _SIZES:
        try:
            for number, size in read_numbers(table, key, "rate", warn).items():
                facts[number] |= {key: size} if size > 0 else {}
        except InputError as error:
            warn(f"{error.cause} The column is left out.")
    for row in table.rows:
        for key in (*_TEXTS, *_SWITCHES):
            if not ((text := table.text(row, key)) and is_given(text)):
                continue
            if key in _SWITCHES and text.lower() not in TRUTH_WORDS:
                warn(f"{table.place(row, key)}: {quoted(text)} is left out: write true or false.")
            elif key == "retirement_date" and not last_day(text):
                warn(f"{table.place(row, key)}: {quoted(text)} is left out: write YYYY-MM-DD.")
            else:
                facts[row.number][key] = TRUTH_WORDS[text.lower()] if key in _SWITCHES else text
    return facts


def _with_facts(price: Price, facts: dict[str, Any], shipped: Price | None) -> Price:
    """Add a row's facts. A new price for a shipped machine changes no fact that it leaves out."""
    kept: list[str] = []
    if shipped:
        kept += _OF_THE_MACHINE
        kept += _OF_THE_GPU if price.gpu == shipped.gpu else ()
        kept += () if facts.keys() & {"retired", "retirement_date"} else _OF_ITS_RETIREMENT
    price = replace(price, **{key: getattr(shipped, key) for key in kept} | facts)
    return replace(price, retired=price.retired or has_come(price.retirement_date or ""))
