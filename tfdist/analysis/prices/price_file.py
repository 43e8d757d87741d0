"""Read the user's prices from a table with the columns of `tfdist prices --format csv`."""

from collections.abc import Callable
from pathlib import Path

from tfdist.analysis.prices.catalog import MAX_PRICE, UNDATED, Price, shipped_prices
from tfdist.results.table_numbers import is_given, read_numbers
from tfdist.results.tabular import CsvTable, Headings, TableRow, read_table

DEFAULT_PROVIDER = "own"
MAX_COUNT = 4096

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
}
_ANSWERS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def load_catalog(user_file: Path | None, warn: Callable[[str], None]) -> dict[str, Price]:
    """Return every price by its lower-case name. One in `user_file` replaces a shipped one."""
    prices = [*shipped_prices(), *(read_prices(user_file, warn) if user_file else ())]
    return {price.name.lower(): price for price in prices}


def read_prices(path: Path, warn: Callable[[str], None]) -> list[Price]:
    table = read_table(path, _HEADINGS, ("instance", "gpus", "usd_per_hour"), warn)
    numbers = {
        key: read_numbers(table, key, "price" if "usd" in key else "count", warn)
        for key in ("usd_per_hour", "spot_usd_per_hour", "gpus", "vcpus", "most_per_vm")
    }
    prices: dict[str, tuple[TableRow, Price]] = {}
    for row in table.rows:
        values = {
            key: column[row.number] for key, column in numbers.items() if row.number in column
        }
        price = _price(table, row, values)
        earlier, same = prices.setdefault(price.name.lower(), (row, price))
        if same != price:
            problem = f"is also in row {earlier.number}"
            raise table.error(row, "instance", problem, "Give each price a name of its own.")
    return [price for _, price in prices.values()]


def _price(table: CsvTable, row: TableRow, values: dict[str, float]) -> Price:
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
    includes_host = _ANSWERS.get((table.text(row, "includes_host") or "true").lower())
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
    )
