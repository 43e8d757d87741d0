"""Declare the flags that set a price: one for most commands, and several for `recommend`."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from tfdist.analysis.prices.catalog import shipped_prices
from tfdist.analysis.prices.pricing import PRICE_OPTIONS, Pricing
from tfdist.cli.command_classes import Decorator, option, together
from tfdist.cli.completion import offer
from tfdist.cli.shared_flags import COST, PathType
from tfdist.util.errors import InputError

prices_option = option(
    "--prices",
    type=PathType(),
    envvar="TFDIST_PRICES",
    metavar="FILE.csv",
    section=COST,
    help="Your own prices, added to the catalog. Default: $TFDIST_PRICES.",
)


def price_options(*, several: bool = False) -> Decorator:
    """Add the flags in PRICE_OPTIONS. With `several`, the first three give tuples of text."""
    shared = {"multiple": True, "section": COST}
    by_model = " May be repeated, for one GPU model each: A100=3.67." * several
    dollars = {"metavar": "[GPU=]USD"} if several else {"metavar": "USD", "callback": _one_price}
    return together(
        option(
            "--price-per-gpu-hour",
            help="Bill each device at this price, for its time in training steps." + by_model,
            **dollars,
            **shared,
        ),
        option(
            "--price-per-node-hour",
            help="Bill whole nodes at this price, from launch to exit." + by_model,
            **dollars,
            **shared,
        ),
        option(
            "--instance",
            metavar="NAME",
            callback=_instances if several else _one_instance,
            shell_complete=offer(lambda: [price.name for price in shipped_prices()]),
            help="Bill whole VMs, such as aws:p4d.24xlarge or gcp:a2-highgpu-4g. See tfdist prices."
            + " May be repeated, or a comma list." * several,
            **shared,
        ),
        option("--spot", is_flag=True, section=COST, help="Use the spot price of --instance."),
        prices_option,
    )


def pricing_from(
    options: Mapping[str, Any], warn: Callable[[str], None] = lambda message: None
) -> Pricing:
    """Return the pricing that the price flags in `options` give. Other keys are ignored."""
    given = {name: options[name] for name in PRICE_OPTIONS if name in options}
    return Pricing.of(**given, warn=warn)


def _instances(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for text in texts for name in text.split(","))


def _one_instance(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> str | None:
    return _only(parameter, _instances(context, parameter, texts))


def _one_price(
    _: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> float | None:
    if (text := _only(parameter, texts)) is None:
        return None
    try:
        return float(text.strip().removeprefix("$"))
    except ValueError:
        raise InputError(
            f"{parameter.opts[0]} cannot be {text!r}.", "Give US dollars, such as 3.06."
        ) from None


def _only(parameter: click.Parameter, texts: tuple[str, ...]) -> str | None:
    """Return a flag's one value. Several are refused, since click would silently take the last."""
    if len(set(texts)) > 1:
        raise InputError(
            f"{parameter.opts[0]} has several values, and this command takes one.",
            "Give one, or let tfdist recommend choose between them.",
        )
    return texts[0] if texts else None
