"""Sort records into series, and within a series into the repeats of each size."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from tfdist.results.record import Effective, RunRecord
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted

Trait = Callable[[RunRecord], str | None]
"""A Trait describes one thing that ran, in words for a label, or gives None if it is unknown."""


@dataclass
class Series:
    """A Series holds records that compare across sizes. The first stands for their settings."""

    records: list[RunRecord]
    split: dict[str, str] = field(default_factory=dict)
    """These traits set it apart from other series with the same settings."""
    borrowed: set[str] = field(default_factory=set)
    """These runs of one device were made, and paid for, in the other mode of scaling."""

    @property
    def first(self) -> RunRecord:
        return self.records[0]

    def by_size(self) -> list[list[RunRecord]]:
        """Return the repeats of each point, ordered by devices and then nodes."""
        sizes = grouped(self.records, _size)
        return [sizes[size] for size in sorted(sizes)]


def _effective_trait(describe: Callable[[Effective], str | None]) -> Trait:
    return lambda record: describe(record.effective) if record.effective else None


def _on_off(value: bool) -> str:
    return "on" if value else "off"


def _loop_trait(name: str) -> Trait:
    """Describe one of a loop's settings, as in "ran XLA on" or "ran stock kernels"."""

    def describe(effective: Effective) -> str | None:
        if (declared := LOOPS[effective.loop].settings.model_fields.get(name)) is None:
            return None
        title, value = declared.title or name, getattr(effective, name)
        return f"ran {title} {_on_off(value)}" if type(value) is bool else f"ran {value} {title}"

    return _effective_trait(describe)


def _collective(effective: Effective) -> str | None:
    # One device reduces nothing, which is no reason to split a baseline from its series.
    name = effective.collective.name
    return None if name == "none" else f"ran {name}"


def _collective_settings(effective: Effective) -> str | None:
    settings = sorted(effective.collective.settings.items())
    text = " ".join(f"{name}={value}" for name, value in settings)
    return _collective(effective) and f"ran with {text or 'no collective settings'}"


def _input_split(record: RunRecord) -> str | None:
    split = record.fit.split if record.fit else "none"
    return None if split == "none" else f"input split {split}"


def _variables(record: RunRecord) -> str:
    switches = record.environment.switches.items()
    return " ".join(f"{name}={value}" for name, value in switches) or "no variables set"


def _cuda_libraries(record: RunRecord) -> str | None:
    loaded = record.environment.cuda_libraries or {}
    return " ".join(f"{name} {version}" for name, version in loaded.items()) or None


def _fabric_variables(record: RunRecord) -> str | None:
    if record.environment.cuda_libraries is None:  # Its release kept none of them.
        return None
    switches = record.environment.fabric_switches.items()
    return " ".join(f"{name}={value}" for name, value in switches) or "no FI_* variables set"


def _servers(record: RunRecord) -> str | None:
    layout = record.layout
    apart = f" on {counted(layout.server_nodes, 'separate machine')}" * bool(layout.server_nodes)
    return counted(layout.servers, "server") + apart if layout.servers else None


def _placement(record: RunRecord) -> str | None:
    if record.layout.nodes == 1:
        return None
    most, least = record.placement
    return f"{least} or {most} devices/node" if most - least == 1 else f"up to {most} devices/node"


def _network(record: RunRecord) -> str | None:
    used = record.layout.nodes > 1 and record.nccl_network
    return f"NCCL over {used}" if used else None


# Runs that differ in any of these are never pooled. Causes come before their effects, so that
# another machine is named as such and not by the thread count that follows from it.
TRAITS: dict[str, Trait] = {
    "gpu_count": lambda record: f"{record.environment.gpu_count}-GPU host",
    "cpu_model": lambda record: record.environment.cpu_model,
    "cpu_count": lambda record: f"{record.environment.cpu_count}-CPU host",
    "variables": _variables,
    "step": _effective_trait(lambda effective: f"step revision {effective.step_revision}"),
    "cuda_libraries": _cuda_libraries,
    "fabric_variables": _fabric_variables,
    "network": _network,
    "strategy": _effective_trait(lambda effective: f"ran as {effective.strategy}"),
    "placement": _placement,
    "workers": lambda record: f"ran {record.layout.workers / record.layout.nodes:g} workers/node",
    "servers": _servers,
    "threads": lambda record: f"ran {record.layout.threads} threads/worker",
    **{name: _loop_trait(name) for loop in LOOPS.values() for name in loop.settings.model_fields},
    "precision": _effective_trait(lambda effective: f"ran {effective.precision}"),
    "tf32": _effective_trait(lambda effective: f"ran TF32 {_on_off(effective.tf32)}"),
    "input": _input_split,
    "collective": _effective_trait(_collective),
    "controller": _effective_trait(
        lambda effective: f"{effective.collective.controller or 'no'} controller"
    ),
    "collective_settings": _effective_trait(_collective_settings),
}
# These change from size to size within a healthy series.
_FOLLOW_SIZE = ("placement", "workers", "threads")
# These split a series even where no two runs of one size differ.
_FOR_ALL_SIZES = ("servers", "step", "cuda_libraries", "network")
METHOD_TRAITS = (
    "strategy",
    "placement",
    "workers",
    "servers",
    "collective",
    "controller",
    "collective_settings",
)


def find_series(records: Iterable[RunRecord]) -> list[Series]:
    """Sort `records` into series. The result does not depend on their order."""
    ordered = sorted(records, key=_order)
    by_settings = grouped(ordered, lambda record: tuple(record.spec.settings().items()))
    found = [series for group in by_settings.values() for series in _series_of_settings(group)]
    if len({one.first.spec.mode for one in found}) > 1:
        modes = grouped(found, lambda one: one.first.spec.settings_but_mode())
        for twins in modes.values():
            _share_baselines(twins)
    return found


def _share_baselines(twins: list[Series]) -> None:
    """Give strong and weak scaling each other's runs on one device, where they are one thing."""
    alone = [
        [r for r in one.records if _size(r) == (1, 1) and r.status != "skipped"] for one in twins
    ]
    for series in twins:
        mode, own = series.first.spec.mode, series.records
        like = _typical(own)
        offers = [runs for runs in alone if runs and runs[0].spec.mode != mode]
        fitting = [runs for runs in offers if _belongs(_typical(runs), like, series.split)]
        if fitting:
            runs = min(fitting, key=lambda runs: len(_unlike(_typical(runs), like)))
            lent = [run.model_copy(update={"spec": run.spec.in_mode(mode)}) for run in runs]
            kept = [r for r in own if r.status != "skipped" or r.layout.devices > 1]
            series.records = sorted([*kept, *lent], key=_order)
            series.borrowed = {record.id for record in lent}


def _typical(records: list[RunRecord]) -> RunRecord:
    return next((record for record in records if record.effective), records[0])


def _belongs(alone: RunRecord, other: RunRecord, split: dict[str, str]) -> bool:
    """Say whether a run on one device would have stayed in the series of `other`."""
    if _provenance(alone) != _provenance(other):
        if alone.data and other.data:
            return False
        if not (_is_compatible(other, alone) if alone.data else _is_compatible(alone, other)):
            return False
    binding = TRAITS if other.layout.devices == 1 else {*_FOR_ALL_SIZES, *split} - {*_FOLLOW_SIZE}
    return _unlike(alone, other).isdisjoint(binding)


def _unlike(one: RunRecord, other: RunRecord) -> set[str]:
    return {name for name, trait in TRAITS.items() if len({trait(one), trait(other)} - {None}) > 1}


def _order(record: RunRecord) -> tuple[tuple[int, int], int, str, float]:
    return _size(record), record.repeat, record.id, _started(record)


def _series_of_settings(records: list[RunRecord]) -> list[Series]:
    """Split records of equal settings by provenance and traits, and place the skipped ones."""
    ran = [record for record in records if record.status != "skipped"]
    groups = list(grouped((record for record in ran if record.data), _provenance).values())
    for record in ran:
        if not record.data:  # It failed before it had data, and so has no fingerprint.
            match = next((group for group in groups if _is_compatible(record, group[0])), None)
            if match is None:
                groups.append([record])
            else:
                match.append(record)
    found = [series for group in groups for series in _split(Series(group), list(TRAITS))]

    covered = {key for record in ran for key in _size_keys(record)}
    for record in records:
        if record.status != "skipped" or covered.intersection(_size_keys(record)):
            continue
        covered.add(_size(record))
        if found:
            max(found, key=lambda series: _similarity(record, series.first)).records.append(record)
        else:
            found.append(Series([record]))
    return found


def _split(series: Series, traits: list[str]) -> Iterator[Series]:
    """Split `series` by each trait in which two runs of one size differ."""
    sizes = series.by_size()
    for index, name in enumerate(traits):
        trait = TRAITS[name]
        compared = [series.records] if name in _FOR_ALL_SIZES else sizes
        if all(len(set(map(trait, runs)) - {None}) < 2 for runs in compared):
            continue
        values = grouped(series.records, trait)
        parts = {value: part for value, part in values.items() if value is not None}
        whole = any(len(set(map(_size, part))) == len(sizes) for part in parts.values())
        if name in _FOLLOW_SIZE and not whole:
            # Splitting by value would leave one point per series, so only the later runs leave.
            first = {_size(runs[0]): trait(min(runs, key=_started)) for runs in sizes}
            stay = [r for r in series.records if trait(r) == first[_size(r)]]
            leave = [r for r in series.records if trait(r) != first[_size(r)]]
            yield from _split(Series(stay, series.split), traits[index + 1 :])
            parts = {str(value): part for value, part in grouped(leave, trait).items()}
        for record in values.get(None, []):
            # It joins its repeats if there are any, and otherwise the longest series.
            max(parts.values(), key=lambda part: _affinity(record, part)).append(record)
        for value, part in parts.items():
            yield from _split(Series(part, series.split | {name: value}), traits[index + 1 :])
        return
    yield series


def _affinity(record: RunRecord, part: list[RunRecord]) -> tuple[bool, int]:
    """Score `part` as a place for a record that lacks the trait that the series is split by."""
    sizes = set(map(_size, part))
    return _size(record) in sizes, len(sizes)


def _size(record: RunRecord) -> tuple[int, int]:
    return record.layout.devices, record.layout.nodes


def _size_keys(record: RunRecord) -> tuple[Hashable, Hashable]:
    """Return the size as laid out and as requested: a point skipped on one node may run on two."""
    return _size(record), (record.layout.devices, record.spec.nodes, record.spec.devices_per_node)


def _started(record: RunRecord) -> float:
    return record.attempts[0].started.timestamp() if record.attempts else 0.0


def _provenance(record: RunRecord) -> Hashable:
    environment = record.environment
    fingerprint = record.data and record.data.fingerprint
    return environment.device_model, frozenset(environment.versions.items()), fingerprint


def _is_compatible(partial: RunRecord, other: RunRecord) -> bool:
    """Return whether all that an incomplete record knows of its machine agrees with `other`."""
    known, complete = partial.environment, other.environment
    return (
        known.device_model == complete.device_model
        and known.versions.items() <= complete.versions.items()
    )


def _similarity(skipped: RunRecord, other: RunRecord) -> tuple[bool, ...]:
    return (
        skipped.environment.device_model == other.environment.device_model,
        _is_compatible(skipped, other),
        skipped.environment.hardware == other.environment.hardware,
    )
