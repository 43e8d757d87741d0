"""Build the table that `tfdist prices` prints."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tfdist.analysis.prices.catalog import Price
from tfdist.report import numbers
from tfdist.report.document import Block, Document, Items, Paragraphs, Table
from tfdist.report.tables import Column, number

_COLUMNS = [
    Column("name", "Instance"),
    Column("gpu", "GPU"),
    Column("gpus", "GPUs", numeric=True),
    Column("vcpus", "vCPUs", numeric=True),
    number("usd_per_hour", "Per\nhour", numbers.dollars),
    number("spot_usd_per_hour", "Spot per\nhour", numbers.dollars),
    number("usd_per_gpu_hour", "Per GPU-\nhour", numbers.dollars),
    Column("region", "Region"),
    Column("date", "Date"),
    Column("footnote", "Source", numeric=True),
]
_CHANGING = "List prices in US dollars. They change, so check yours and add it with --prices."
_APART = (
    "* One GPU, priced without its host. --instance adds the host: give gcp:V100 for as many GPUs "
    "as a run needs, gcp:4xV100 for four to a VM, or gcp:n1-standard-32+4xV100."
)


def prices_document(prices: Sequence[Price]) -> Document:
    rows = [_row(price) for price in prices]
    return Document(blocks=_blocks(prices), json={"prices": rows}, csv=rows)


def _blocks(prices: Sequence[Price]) -> Iterator[Block]:
    sources = list(dict.fromkeys(price.source for price in prices))
    rows = [_row(price) for price in prices]
    for row in rows:
        row["footnote"] = sources.index(row["source"]) + 1
        row["name"] += "" if row["includes_host"] else " *"
    apart = not all(price.includes_host for price in prices)
    yield Table("", rows, _COLUMNS, by_series=False)
    yield Items("", sources, numbered=True)
    yield Paragraphs([_CHANGING, _APART] if apart else [_CHANGING])


def _row(price: Price) -> dict[str, Any]:
    return {
        "name": price.name,
        **asdict(price),
        "most_per_vm": None if price.includes_host else price.most_per_vm,
        "usd_per_gpu_hour": price.usd_per_hour / price.gpus if price.gpus else None,
    }
