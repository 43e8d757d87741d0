"""Word the answer that opens a report: what is fastest, what it costs, and what it learned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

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
    doubts = (coverage.not_measured, setup_findings.unequal_work, coverage.one_repeat)
    return [*_verdicts(summary), *(line for doubt in doubts for line in doubt(summary))]


def speed_rankings(summary: Summary) -> list[Ranking]:
    """Rank the set-ups of each kind of work by their speed."""
    timed = [point for point in summary.points if point.images_per_second and not point.outside]
    return [SPEED.rank(points) for points in grouped(timed, equal_work.epoch_key).values()]


def _verdicts(summary: Summary) -> Iterator[str]:
    """Yield the verdicts on each kind of work, beginning with the most compared."""
    own = [point for point in summary.points if not point.outside]
    by_work = sorted(grouped(own, equal_work.work).values(), key=len, reverse=True)
    said = [(p[0], lines) for p in by_work if (lines := _on_one_work(replace(summary, points=p)))]
    if len(said) == 1:
        yield from said[0][1]
    elif said:
        works = [point for point, _ in said]
        for point, lines in said[:MOST_VERDICTS]:
            yield f"{equal_work.work_name(point, works)}: {' '.join(lines)}"
        if said[MOST_VERDICTS:]:
            yield f"The table has {counted(len(said) - MOST_VERDICTS, 'more workload')}."
    elif ended := [point for point in own if point.status == "ok"]:
        why = "ran on stand-in GPUs" if ended[0].stand_in else "ended before any step was timed"
        yield f"{counted(len(ended), 'point')} {why}, so there is no speed to report."
    else:
        yield from scaling_findings.outside(summary)


def _on_one_work(summary: Summary) -> list[str]:
    points = summary.points
    if len(aimed := equal_work.aimed(points)) > 1:
        names = {point.name for point in aimed}
        rest = replace(summary, points=[point for point in points if point.name not in names])
        contested = [ranking for ranking in speed_rankings(rest) if ranking.points[1:]]
        return [*setup_findings.to_target(summary), *_on_speed(contested)]
    # Where only the recipe varies, the runs were about what is learned, and not how fast.
    ways = {
        (p.method, p.devices, p.nodes, p.device_model, p.precision, p.threads, p.xla)
        for p in points
        if p.status == "ok"
    }
    by_recipe = len(ways) == 1 < len(equal_work.trained(points))
    learned = list(setup_findings.best_accuracy(summary)) if by_recipe else []
    return learned or list(_on_speed(speed_rankings(summary)))


def _on_speed(rankings: Sequence[Ranking]) -> Iterator[str]:
    for ranking in rankings[:MOST_VERDICTS]:
        leader = ranking.points[0]
        copies = counted(leader.augment_copies or 1, "copy", "copies")
        yield sentence(f"with {copies} of each example" * (len(rankings) > 1), _fastest(ranking))
        yield from _strong_against_weak(ranking)
        if spent := [*_training(leader), *_learning(ranking), *_cheapest(ranking)]:
            yield " ".join(spent)


def _strong_against_weak(speeds: Ranking) -> Iterator[str]:
    """Compare the modes at the largest size at which the leading strategy ran in both."""
    leader = speeds.points[0]
    alike = [
        point
        for point in speeds.points
        if point.speedup and point.devices != point.baseline_devices
        if (point.method, point.context) == (leader.method, leader.context)
    ]
    by_size = grouped(alike, lambda point: (point.devices, point.nodes))
    if sizes := [size for size, points in by_size.items() if len(points) > 1]:
        parts = (
            f"{numbers.significant(point.speedup.value)} under {point.mode} scaling (global batch "
            f"{point.global_batch_size:,})"
            for point in by_size[max(sizes)]
            if point.speedup
        )
        yield f"At {size_name(*max(sizes))}, the speed-up is {' and '.join(parts)}."


def _fastest(ranking: Ranking) -> str:
    points, (best, *others), close = ranking
    leader = points[0]
    speed = f"{numbers.significant(best.value)} {leader.unit or 'examples'}/s"
    size = f"on {size_name(leader.devices, leader.nodes)}"
    if not others:
        return f"{method_name([leader])} trains {speed} {size}."
    one_size = len({(point.devices, point.nodes) for point in points}) == 1
    name = setup_name(leader, points)
    where = f" {size}" * one_size + ", on shared cores" * bool(leader.shared_cores)
    place = close[0] if close and ranking.has_intervals else 1
    rival, second = points[place], ranking.values[place].value
    rival_name = _rival_name(rival, leader)
    if close and ranking.has_intervals:
        return (
            f"{name} leads{where} with {speed}, but {rival_name} is too close to call, at "
            f"{numbers.significant(second)}{ranking.others_close()}."
        )
    verb = f"leads{where} in these runs" if close else f"is fastest{where}"
    return f"{name} {verb}: {speed}, {best.value / second:.2f} times as fast as {rival_name}."


def _rival_name(rival: Point, leader: Point) -> str:
    """Name the runner-up, with anything besides its name that may have held it back."""
    unasked = leader.compared_settings if rival.context == leader.context else {}
    handicaps = ["on shared cores"] * (bool(rival.shared_cores) and not leader.shared_cores) + [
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
        costs = and_cost(cost.value if cost else None, bool(point.billed_machines))
        yield f"{length} {takes}{costs}."
        if not point.epochs and point.script_epochs not in (None, epochs):
            yield f"The script itself asks for {point.script_epochs}."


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
    elif point.target and point.target_reached is False:
        yield f"It did not reach {point.target.words}."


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
