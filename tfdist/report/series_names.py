"""Name points and series by what tells them from the others that are shown with them."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from tfdist.analysis.point import Point
from tfdist.spec.strategies import AUTO
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, joined, listed, size_name

# A series' label uses these words for the options that only set its batch.
_BATCH_WORDS = ("global batch ", "batch ", "accumulat")


def sizes(points: Iterable[Point]) -> str:
    """List sizes as in "2, 4 and 8 devices", with nodes only where they tell two sizes apart."""
    layouts = sorted({(point.devices, point.nodes) for point in points})
    counts = [devices for devices, _ in layouts]
    names = [f"{count:,}" for count in counts[:-1]] + [counted(counts[-1], "device")]
    if len(set(counts)) < len(counts):
        names = [size_name(*layout) for layout in layouts]
    return listed(names, most=12)


def places(points: Iterable[Point]) -> str:
    """List each series with its sizes, as in "horovod, weak at 2 and 4 devices"."""
    by_series = grouped(points, lambda point: point.series)
    return listed(f"{series} at {sizes(alike)}" for series, alike in by_series.items())


def method_name(points: Sequence[Point]) -> str:
    """Name the method of one series' points. For `auto`, that is the strategies that ran."""
    first = points[0]
    ran = dict.fromkeys(filter(None, (point.effective_strategy for point in points)))
    if first.strategy != AUTO or not ran:
        return first.method
    return " / ".join(ran) + first.method.removeprefix(AUTO)


def series_name(points: Sequence[Point]) -> str:
    """Return the label of one series' points, with the strategies that ran in place of `auto`."""
    return points[0].series.replace(points[0].method, method_name(points), 1)


def point_name(point: Point) -> str:
    return f"{series_name([point])}, {size_name(point.devices, point.nodes)}"


def setup_name(point: Point, rivals: Sequence[Point] = (), *, always_sized: bool = False) -> str:
    """Name a set-up by what tells it from its `rivals`, as in "mirrored on 4 devices (fp16)".

    With no rivals it has its strategy, size and settings.
    """
    everyone = [point, *(rival for rival in rivals if rival is not point)]
    alone = len(everyone) == 1

    def differs(of: Callable[[Point], Hashable]) -> bool:
        return len(set(map(of, everyone))) > 1

    sized = always_sized or alone or differs(lambda p: (p.devices, p.nodes))
    # On one device a strategy does nothing, but its framework still matters.
    idle = sized and point.reduces_nothing and not differs(lambda p: p.spec and p.spec.framework)
    named = alone or (not idle and (sized or differs(lambda p: method_name([p]))))
    size = size_name(point.devices, point.nodes).replace(" on ", " across ")
    head = " on ".join(filter(None, (method_name([point]) * named, size * sized)))
    modes = {one.mode for one in everyone if one.devices > 1}
    shared = common_context(everyone)
    details = joined(
        f"{point.mode} scaling" * (point.devices > 1 and len(modes) > 1),
        distinct_context(point, () if alone else shared),
    )
    return f"{head} ({details})" if head and details else head or details or point.series


def without_batch(context: str) -> str:
    return joined(*(part for part in context.split(", ") if not part.startswith(_BATCH_WORDS)))


def scope(point: Point) -> str:
    """Name the mode and settings, which methods must share to be compared."""
    return joined(f"{point.mode.capitalize()} scaling", point.context)


def common_context(points: Sequence[Point]) -> set[str]:
    """Return the parts of the label that all `points` share."""
    parts = [set(point.context.split(", ")) for point in points]
    return set.intersection(*parts) if parts else set()


def shared_context(points: Sequence[Point]) -> set[str]:
    """Return the common context, but nothing for a lone series, whose whole label is shown."""
    return common_context(points) if len({point.series for point in points}) > 1 else set()


def distinct_context(point: Point, shared: Collection[str]) -> str:
    return joined(*(part for part in point.context.split(", ") if part not in shared))


def by_recipe(points: Sequence[Point]) -> dict[str, list[Point]]:
    """Group points by the name of their recipe. The name of a lone recipe is empty."""
    names = _recipe_names(points)
    groups: dict[str, list[Point]] = {}
    for name, point in zip(names, points, strict=True):
        unnamed = "default recipe" if any(names) else ""
        groups.setdefault(name or unnamed, []).append(point)
    return groups


def _recipe_names(points: Sequence[Point]) -> list[str]:
    """Name what tells each point from the others, batch and size aside. It may be nothing."""
    series = grouped(points, lambda point: point.series)
    parts = [
        [method_name(series[p.series]), p.mode, *without_batch(p.context).split(", ")]
        for p in points
    ]
    common = set.intersection(*map(set, parts)) | {""}
    return [", ".join(word for word in words if word not in common) for words in parts]


def point_names(points: Sequence[Point]) -> list[str]:
    """Return a different name for each point, as short as the others allow."""
    batches = len({point.global_batch_size for point in points}) > 1
    sizes = len({(point.devices, point.nodes) for point in points}) > 1
    names = []
    for point, recipe in zip(points, _recipe_names(points), strict=True):
        batch = f"global batch {point.global_batch_size:,}" if batches else ""
        size = size_name(point.devices, point.nodes) if sizes else ""
        names.append(joined(recipe, batch, size))
    count = Counter(names)
    return [
        name if name and count[name] == 1 else point_name(p)
        for name, p in zip(names, points, strict=True)
    ]
