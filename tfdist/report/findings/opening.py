"""Word the answer that opens a report: what is fastest, what it costs, and what it learned."""

from collections.abc import Iterator, Sequence

from tfdist.analysis import equal_work
from tfdist.analysis.labels import value_word
from tfdist.analysis.point import Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.findings import coverage, scaling_findings, setup_findings
from tfdist.report.findings.criteria import ACCURACY, COST, SPEED, Ranking
from tfdist.report.findings.phrases import and_cost, sentence
from tfdist.report.series_names import method_name, setup_name
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, joined, size_name

MOST_VERDICTS = 3


def answer(summary: Summary) -> list[str]:
    """Return the few sentences that a reader came for, and then what limits them."""
    verdicts = list(_verdicts(summary))
    if (left := len(verdicts) - MOST_VERDICTS) > 1:
        verdicts[MOST_VERDICTS:] = [f"The HTML page has {left:,} more findings like these."]
    return [*verdicts, *coverage.not_measured(summary), *coverage.one_repeat(summary)]


def speed_rankings(summary: Summary) -> list[Ranking]:
    """Rank the set-ups of each kind of work by their speed."""
    timed = [point for point in summary.points if point.images_per_second and not point.outside]
    return [SPEED.rank(points) for points in grouped(timed, equal_work.epoch_key).values()]


def _verdicts(summary: Summary) -> Iterator[str]:
    rankings = speed_rankings(summary)
    contested = [ranking for ranking in rankings if ranking.points[1:]]
    trained = equal_work.trained(summary.points)
    if len(trained) > 1 or contested:
        if to_target := list(setup_findings.to_target(summary)):
            yield from to_target
            return
        # Where only the recipe varies, the runs were about what is learned, and not how fast.
        layouts = {(point.method, point.devices, point.nodes) for point in summary.points}
        learned = list(setup_findings.best_accuracy(summary)) if len(layouts) == 1 else []
        yield from learned or _speed_verdicts(contested or rankings, summary)
    elif rankings:
        yield from _speed_verdicts(rankings, summary)
    elif ended := [p for p in summary.points if p.status == "ok" and not p.outside]:
        why = "ran on stand-in GPUs" if ended[0].stand_in else "ended before any step was timed"
        yield f"{counted(len(ended), 'point')} {why}, so there is no speed to report."
    else:
        yield from scaling_findings.outside(summary)


def _speed_verdicts(rankings: Sequence[Ranking], summary: Summary) -> Iterator[str]:
    timed = [point for ranking in speed_rankings(summary) for point in ranking.points]
    works = equal_work.one_of_each_work(timed)
    copies = len({point.augment_copies for point in timed}) > 1
    for ranking in rankings:
        leader = ranking.points[0]
        scope = joined(equal_work.work_name(leader, works), f"M = {leader.augment_copies}" * copies)
        spent = [*_training(leader), *_learning(ranking), *_cheapest(ranking)]
        lines = list(filter(None, (sentence(scope, _fastest(ranking)), " ".join(spent))))
        yield from [" ".join(lines)] if rankings[1:] else lines


def _fastest(ranking: Ranking) -> str:
    points, (best, *others), close = ranking
    leader = points[0]
    speed = f"{numbers.significant(best.value)} {leader.unit or 'examples'}/s"
    size = f"on {size_name(leader.devices, leader.nodes)}"
    if not others:
        return f"{method_name([leader])} trains {speed} {size}."
    one_size = len({(point.devices, point.nodes) for point in points}) == 1
    name, where = setup_name(leader, points), f" {size}" * one_size
    place = close[0] if close and ranking.has_intervals else 1
    rival, second = points[place], ranking.values[place].value
    rival_name = _rival_name(rival, leader)
    if close and ranking.has_intervals:
        more = f", and so {'are' if close[2:] else 'is'} {counted(len(close) - 1, 'other')}"
        return (
            f"{name} leads{where} with {speed}, but {rival_name} is too close to call, at "
            f"{numbers.significant(second)}{more * bool(close[1:])}."
        )
    verb = f"leads{where} in these runs" if close else f"is fastest{where}"
    return f"{name} {verb}: {speed}, {best.value / second:.2f} times as fast as {rival_name}."


def _rival_name(rival: Point, leader: Point) -> str:
    """Name the runner-up, with anything besides its name that may have held it back."""
    unasked = leader.compared_settings if rival.context == leader.context else {}
    handicaps = ["on shared cores"] * bool(rival.shared_cores) + [
        f"with {name} {value_word(value, name)}"
        for name, value in rival.compared_settings.items()
        if unasked.get(name, value) != value
    ]
    return setup_name(rival, [leader]) + f" ({joined(*handicaps)})" * bool(handicaps)


def _training(point: Point) -> Iterator[str]:
    time, cost = equal_work.time(point), equal_work.cost(point)
    epochs: float = equal_work.full_epochs(point)
    if point.epochs and not time:  # It stopped early.
        time, cost, epochs = point.train_seconds, point.cost_usd, point.epochs_run or 0
    if time and epochs:
        length = f"{numbers.short(epochs)} {'epoch' if epochs == 1 else 'epochs'}"
        takes = f"{'took' if point.epochs else 'would take'} {numbers.duration(time.value)}"
        yield f"{length} {takes}{and_cost(cost and cost.value, bool(point.billed_machines))}."


def _learning(speeds: Ranking) -> Iterator[str]:
    """Say what the fastest set-up learned, and whether one that ran as long learned more."""
    point, *others = speeds.points
    alike = [other for other in others if other.epochs_run == point.epochs_run]
    ranked, values, _ = ACCURACY.rank([point, *alike])
    if (own := point.best_val_accuracy) and others:
        best = (
            f", against {numbers.accuracy(values[0].value)} with {setup_name(ranked[0], [point])}"
        )
        against = best * (values[0].value > own.value)
        yield f"Its best validation accuracy is {numbers.accuracy(own.value)}{against}."
    elif point.val_accuracy:
        yield f"It ended at {numbers.accuracy(point.val_accuracy.value)} validation accuracy."
    elif (loss := (point.metrics or {}).get("val_loss")) is not None:
        yield f"It ended at a validation loss of {numbers.metric(loss)}."
    if point.target and point.epochs_to_target:
        yield f"It reached {point.target.words} in epoch {numbers.short(point.epochs_to_target)}."


def _cheapest(speeds: Ranking) -> Iterator[str]:
    """Name a set-up that costs less than the fastest, unless noise could explain the gap."""
    fastest = speeds.points[0]
    if not (cost := equal_work.cost(fastest)):
        return
    # One price cannot be right for two device models.
    key = equal_work.time_key(fastest), fastest.device_model
    alike = [p for p in speeds.points if (equal_work.time_key(p), p.device_model) == key]
    (cheapest, *_), (least, *_), _ = COST.rank(alike)
    if cheapest is not fastest and (cost.surely_above(least) or None in (cost.low, least.low)):
        name = setup_name(cheapest, [fastest])
        yield f"The cheapest is {name}, at {numbers.dollars(least.value)}."
