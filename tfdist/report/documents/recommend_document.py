"""Build what `tfdist recommend` prints."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from tfdist.analysis.goal import Goal
from tfdist.analysis.ranking import why_undecided
from tfdist.analysis.recommend.choice import Recommendation
from tfdist.analysis.recommend.setups import SetUp
from tfdist.analysis.recommend.training_length import TrainingLength
from tfdist.analysis.rows import plain_row
from tfdist.analysis.trained_work import is_users_training
from tfdist.report import numbers, tables
from tfdist.report.document import Code, Details, Document, Items, Paragraphs, Part, Table
from tfdist.report.documents import output_rows
from tfdist.report.notes import epoch_size
from tfdist.report.series_names import setup_name
from tfdist.report.tables import Column, Interval, Row, number
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, listed

_BASIS_NOTE = (
    "Measured: this training was run. Projected: its speed was measured, and multiplied out. "
    "Predicted: this size was never run. Intervals are 80% if predicted, and else 95% over repeats."
)
_BUILTIN_NOTE = (
    "These figures are for tfdist's built-in trainer. To measure a program of your own, which may "
    "run at another speed, use --script."
)
_SCRIPT_EPOCHS_NOTE = (
    "The epochs are those that the script asks for, and a callback may end it sooner. --epochs "
    "sets others."
)
_MORE_LEFT_OUT = "So are other series or sizes, which --details lists."
ROWS_IN_BRIEF = 8
MOST_ROWS = 20
"""A longer table shows each size only at its lowest price."""
_COLUMNS = [
    *tables.SIZE,
    tables.GLOBAL_BATCH,
    number("seconds", "Time", numbers.duration),
    number("cost_usd", "Cost", numbers.dollars),
    Interval("cost_usd", "Interval", numbers.dollars),
    Column("basis", "Basis"),
    Column("verdict", "Verdict"),
]


def length_words(length: TrainingLength) -> str:
    if target := length.target:
        return f"training to {target.words}"
    return counted(length.epochs or 0, "epoch")


def goal_words(goal: Goal) -> str:
    """Return the limits in words, such as " within 2.00 h and $50.00", or "" if there are none."""
    limits = [numbers.duration(goal.deadline_seconds)] if goal.deadline_seconds else []
    limits += [numbers.dollars(goal.budget_usd)] if goal.budget_usd else []
    return f" within {' and '.join(limits)}" if limits else ""


def recommendation_document(advice: Recommendation) -> Document:
    frontier = set(map(id, advice.frontier))
    rows = [_row(setup, advice.goal, id(setup) in frontier) for setup in advice.setups]
    whole = output_rows.Advice(
        aim=advice.goal.aim,
        deadline_seconds=advice.goal.deadline_seconds,
        budget_usd=advice.goal.budget_usd,
        recommended=rows[0] if advice.best else None,
        runner_up=None if (second := _runner_up_place(advice)) is None else rows[second],
        clear=advice.clear,
        options=rows,
        left_out=advice.left_out,
    )
    more = "For every set-up, and what the figures rest on, add --details."
    return Document(blocks=_blocks(advice, rows), json=plain_row(whole), csv=rows, more=more)


def _blocks(advice: Recommendation, plain_rows: Sequence[Row]) -> Iterator[Part]:
    second = _runner_up_place(advice)
    ahead = range(1, len(advice.fitting) if second is None else second)
    places = {second: "runner-up"}
    places |= dict.fromkeys(ahead, "the same training")
    places |= {0: "recommended"} if advice.best else {}
    rows = [
        {
            **row,
            "series": f"{row['series']}, {setup.pricing.title}",
            "verdict": places.get(index) or _verdict(row, advice.goal),
        }
        for index, (row, setup) in enumerate(zip(plain_rows, advice.setups, strict=True))
    ]

    def table(shown: Iterable[int], of: str = "") -> Table:
        ordered = sorted((rows[i] for i in shown), key=lambda row: (row["series"], row["devices"]))
        return Table(f"Time and cost of {length_words(advice.length)}{of}", ordered, _COLUMNS)

    shown, lead = _worth_showing(advice.setups, second or 0), advice.setups[0]
    notes = _notes(advice, [advice.setups[index] for index in shown])
    few = {*shown[:ROWS_IN_BRIEF], second or 0}
    best = f", for {len(few)} of {len(rows):,} set-ups" * (len(few) < len(rows))
    yield Paragraphs(list(_conclusion(advice)))
    yield Details(
        [table(shown), Items("Notes", list(dict.fromkeys(notes)))],
        [table(few, best), Items("Notes", list(_caveats(advice)))],
    )
    left_out = Items("Left out", advice.left_out)
    some = Items("Left out", [*advice.left_out[:1], _MORE_LEFT_OUT])
    yield Details([left_out], [some if advice.left_out[2:] else left_out])
    yield Items("Before you rent it", list(_warnings(lead, advice.goal)))
    if lead.command:
        yield Paragraphs(["To run it:"])
        yield Code([lead.command])


def _runner_up_place(advice: Recommendation) -> int | None:
    second = advice.runner_up
    return next((index for index, setup in enumerate(advice.setups) if setup is second), None)


def _worth_showing(setups: Sequence[SetUp], second: int) -> list[int]:
    """Return the places of the set-ups for the table. The best two are always among them."""
    if len(setups) <= MOST_ROWS:
        return list(range(len(setups)))
    sizes = grouped(range(len(setups)), lambda index: setups[index].point.name)
    cheapest = (min(alike, key=lambda i: setups[i].cost_usd.value) for alike in sizes.values())
    return sorted({0, second, *cheapest})


def _row(setup: SetUp, goal: Goal, on_frontier: bool) -> dict[str, Any]:
    point, pricing = setup.point, setup.pricing
    row = output_rows.SetUpRow(
        **output_rows.naming(point),
        device_model=point.device_model,
        instance=pricing.instance.name if pricing.instance else None,
        usd_per_hour=pricing.usd_per_hour(point.devices, point.nodes, point.server_nodes),
        basis=setup.basis,
        epochs=setup.epochs,
        images_per_second=point.images_per_second,
        seconds=setup.seconds,
        cost_usd=setup.cost_usd,
        fits=goal.excess(setup) <= 1,
        on_frontier=on_frontier,
        command=setup.command,
        warnings=list(_warnings(setup, goal)),
        unit=point.unit,
        trainer=point.trainer,
        substituted=list(point.substituted),
    )
    return plain_row(row)


def _verdict(row: Row, goal: Goal) -> str:
    if row["fits"]:
        trade = "cheaper, but slower" if goal.aim == "fastest" else "faster, but costs more"
        return trade if row["on_frontier"] else ""
    late = goal.deadline_seconds and row["seconds"] > goal.deadline_seconds
    return "too slow" if late else "over budget"


def _warnings(setup: SetUp, goal: Goal) -> Iterator[str]:
    yield from setup.warnings
    if goal.excess(setup) <= 1 < goal.excess(setup, at_worst=True):
        yield f"The far end of its interval is not{goal_words(goal)}."
    if setup.command and (nodes := setup.point.nodes + setup.point.server_nodes) > 1:
        yield f"It needs {nodes} nodes: add --hosts, or run it through Slurm."


def _notes(advice: Recommendation, shown: Sequence[SetUp]) -> Iterator[str]:
    if hidden := len(advice.setups) - len(shown):
        yield (
            f"The table leaves out {counted(hidden, 'set-up')} that a lower price beats at the "
            "same size. --format csv has them all."
        )
    yield _BASIS_NOTE
    yield "Time counts start-up and validation, if any run measured them."
    if parts := sorted({part for setup in advice.setups for part in setup.borrowed}):
        yield f"A set-up whose runs had no {' or '.join(parts)} takes that time from the others."
    lead = advice.setups[0]
    if advice.length.of_script:
        yield _SCRIPT_EPOCHS_NOTE
    if advice.length.epochs:
        yield from epoch_size([setup.point for setup in advice.setups], advice.length.examples)
    for setup in shown:
        yield from setup.pricing.sources(setup.point.devices, setup.point.nodes)
        cautions = setup.pricing.cautions(setup.point.devices, setup.point.nodes)
        yield from (line for line in cautions if line not in lead.warnings)
    yield from _caveats(advice)


def _caveats(advice: Recommendation) -> Iterator[str]:
    """Yield the notes that could change the choice, which are shown without --details too."""
    lead = advice.setups[0]
    # For the user's own model or data, a warning says this and what the trainer replaced.
    if (spec := lead.point.spec) and not (spec.uses_fit or is_users_training(spec)):
        yield _BUILTIN_NOTE
    # A rival that was measured badly may have lost for that alone.
    caveats = [
        (note.text, setup.point.name)
        for setup in advice.setups[1:]
        for note in setup.point.notes
        if setup.basis != "predicted"
        if note.kind in ("noisy", "fallback")
        or (note.kind in ("substituted", "input") and note.text not in lead.warnings)
    ]
    for text, group in grouped(caveats, lambda caveat: caveat[0]).items():
        yield f"{listed(dict.fromkeys(name for _, name in group))}: {text}"


def _conclusion(advice: Recommendation) -> Iterator[str]:
    goal, best = advice.goal, advice.best
    described = partial(_described, advice.setups)
    if not best:
        yield f"No set-up finishes{goal_words(goal)}. The nearest: {described(advice.setups[0])}"
        return
    yield f"{goal.aim.capitalize()}{goal_words(goal)}: {described(best)}"
    if advice.runner_up:
        yield f"Runner-up: {described(advice.runner_up)}"
    if advice.runner_up and not advice.clear:
        why = why_undecided(map(goal.score, (best, advice.runner_up)))
        runnable = bool(best.command and advice.runner_up.command)
        then = " To decide, benchmark both with --repeats auto." * runnable
        yield f"The lead is not settled, since {why}.{then}"
    ran = next((setup for setup in advice.fitting if setup.basis != "predicted"), None)
    if best.basis == "predicted" and ran and ran is not advice.runner_up:
        yield f"The best of the sizes that were run: {described(ran)}"


def _described(every: Sequence[SetUp], setup: SetUp) -> str:
    point = setup.point
    rivals = [other.point for other in every]
    name = point.name if point.outside else setup_name(point, rivals, always_sized=True)
    if setup is every[0] or setup.pricing != every[0].pricing:
        name += f", {setup.pricing.title}"
    time = numbers.with_interval(setup.seconds, numbers.duration)
    cost = numbers.with_interval(setup.cost_usd, numbers.dollars)
    return f"{name}. {setup.basis.capitalize()}: {time} and {cost}."
