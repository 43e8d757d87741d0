"""Write the notes that a point gets from its runs: failures, noise, fallbacks and restarts."""

from collections.abc import Iterator, Sequence

from tfdist.analysis.point import Note
from tfdist.analysis.statistics import Sample
from tfdist.analysis.trained_work import substitutions
from tfdist.results.record import RunRecord
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.spec.options.length import DEFAULT_SECONDS
from tfdist.util.wording import capitalised, counted

MAX_OTHER_LOAD = 0.1
MAX_SPREAD = 0.1
"""A point is called noisy if the coefficient of variation of its repeats exceeds this."""
SHORTEST_TIMING_SECONDS = 1.0
"""In less time, a GPU's clocks have not risen and input that was read ahead has not run out."""
_ROUNDING_SECONDS = 1e-6
# Each skip halves the loss scale, which is down to 1 after this many.
_USUAL_SKIPS = 15

STAND_IN = Note(
    "stand_in",
    "This ran on stand-in GPUs, which compute nothing. It has no speed, cost or accuracy, and its "
    "sums, losses and weights were not checked.",
)
_SHARED_CORES = Note("shared_cores", "The devices shared cores: this shows overhead, not speed-up.")
_DISTURBED = Note(
    "noisy",
    f"Other processes took over {MAX_OTHER_LOAD:.0%} of a worker's cores, so this understates the "
    "speed. Stop them, then use --rerun all.",
)
_NOISY = Note(
    "noisy",
    f"Noisy: the repeats' speeds vary by more than {MAX_SPREAD:.0%}. "
    "Use --repeats auto or more --seconds, on a quiet machine.",
)
_ONE_REPEAT = Note("one_repeat", "One repeat gives no interval. Use tfdist scale --repeats 3.")
_UNEQUAL_STEPS = Note(
    "unequal_steps",
    "Each run took as many steps as fitted in its time, so its own training time and cost compare "
    "with no other's. Compare speeds, or projected values.",
)
_UNTIMED = Note("warning", "Every step was warm-up, so there is no speed. Lower --warmup-steps.")
_RESUMED = Note(
    "resumed", "It took more than one attempt. Wall time, and cost by wall time, count them all."
)
_ASYNCHRONOUS = Note(
    "asynchronous",
    "The workers updated the weights asynchronously, so the weights are not reproducible, and "
    "as many epochs may reach less accuracy than under a synchronous strategy.",
)
_UNSPLIT = {
    "after": "Every worker prepared whole batches and kept only its share",
    "sent": "The workers read different data, and the chief sent them whole batches of its own",
}


def caveats(repeats: Sequence[RunRecord], step: Sample | None) -> Iterator[Note]:
    """Yield the notes for one point. `step` is the step time of the repeats that succeeded."""
    ok = [record for record in repeats if record.status == "ok"]
    failed = [record for record in repeats if record.status == "failed"]
    if not ok and not failed:
        yield Note("skipped", f"Skipped: {_reason(repeats[0])}")
    for record in failed:
        yield _failure(record, failed, len(repeats) if ok else 0)
    if shared_cores(ok):
        yield _SHARED_CORES
    elif any(((r.closing and r.closing.other_load) or 0) > MAX_OTHER_LOAD for r in ok):
        yield _DISTURBED
    if step and step.spread > MAX_SPREAD:
        yield _NOISY
    if step:
        yield from _length_notes(ok)
    for record in ok or failed:
        yield from (Note("substituted", _sentence(text)) for text in substitutions(record))
        yield from _unsplit_input(record)
        yield from _fallbacks(record)
    if any(record.effective and not record.effective.reproducible for record in ok or failed):
        yield _ASYNCHRONOUS
        if (staleness := mean_staleness(ok)) is not None:
            yield Note("asynchronous", f"A gradient was {staleness:.1f} updates old on average.")
    yield from _skipped_updates(ok)
    yield from _kept_outputs(ok)
    if any(len(record.attempts) > 1 for record in ok):
        yield _RESUMED
    if ok and not step and not ok[0].environment.stand_in:
        yield _UNTIMED
    if len(ok) == 1:
        yield _ONE_REPEAT


def shared_cores(records: Sequence[RunRecord]) -> bool:
    return any(record.effective.shared_cores for record in records if record.effective)


def mean_staleness(records: Sequence[RunRecord]) -> float | None:
    counts = [pair for r in records if r.closing for pair in enumerate(r.closing.staleness)]
    updates = sum(count for _, count in counts)
    return sum(age * count for age, count in counts) / updates if updates else None


def _skipped_updates(ok: Sequence[RunRecord]) -> Iterator[Note]:
    skipped = sum(record.closing.skipped_updates for record in ok if record.closing)
    if not skipped:
        return
    steps = sum(window.steps for record in ok for window in record.windows)
    text = f"fp16 skipped {skipped:,} of {counted(steps, 'update')}, since gradients overflowed."
    if skipped > _USUAL_SKIPS * len(ok) + steps // 100:
        text += " That is more than finding the loss scale takes. Try --precision bf16."
    yield Note("overflow", text)


def _kept_outputs(ok: Sequence[RunRecord]) -> Iterator[Note]:
    for record in ok:
        for option, place in record.kept_outputs.items():
            asked = record.spec.outputs.get(option)
            yield Note("warning", f"{asked} could not be written, so it is kept as {place}.")


def _length_notes(ok: Sequence[RunRecord]) -> Iterator[Note]:
    spec = ok[0].spec
    windows = [[window for window in record.windows if not window.warmup] for record in ok]
    timed = min(sum(window.seconds for window in run) for run in windows)
    steps = min(sum(window.steps for window in run) for run in windows)
    short = "Under a second was timed, which is too short to trust the speed."
    if steps < (spec.steps or 0) or timed < (spec.seconds or 0) - _ROUNDING_SECONDS:
        asked = f"--seconds {spec.seconds:g}" if spec.seconds else f"--steps {spec.steps}"
        ended = f"The training ended before {asked} had been timed."
        said = f"{ended} {short}" if timed < SHORTEST_TIMING_SECONDS else ended
        yield Note("warning", f"{said} Give it an input that can be read again, or more data.")
    elif timed < SHORTEST_TIMING_SECONDS:
        yield Note("warning", f"{short} Time it with --seconds {DEFAULT_SECONDS:g} instead.")
    if spec.seconds:
        yield _UNEQUAL_STEPS


def _failure(record: RunRecord, failed: Sequence[RunRecord], repeats: int) -> Note:
    """Return the note for a failed run. `repeats` is their total, or 0 if none succeeded."""
    kind = record.failure_kind
    if kind == "diverged":
        what = "diverged"
    else:
        what = f"failed ({kind.replace('_', ' ')})" if kind else "failed"
    if repeats:
        same_kind = sum(other.failure_kind == kind for other in failed)
        what = f"Left out: {same_kind} of {counted(repeats, 'repeat')} {what}"
    text = f"{capitalised(what)}: {_reason(record)}"
    return Note("diverged" if kind == "diverged" else "failed", text)


def _unsplit_input(record: RunRecord) -> Iterator[Note]:
    fit = record.fit
    # Taking a share of arrays in memory costs next to nothing.
    if fit and fit.split in _UNSPLIT and (fit.split, fit.input) != ("after", "arrays"):
        limit = "so more workers do not speed up the input, which may limit scaling"
        yield Note("input", f"{_UNSPLIT[fit.split]}, {limit}. --diagnose shows if it does.")


def _fallbacks(record: RunRecord) -> Iterator[Note]:
    spec, effective = record.spec, record.effective
    if not effective:
        return
    asked, ran = spec.strategy.partition(":")[2], effective.collective.name
    if asked and ran != "none" and not ran.startswith(asked):
        yield Note("fallback", f"Fallback: {spec.strategy} was asked for, but {ran} ran.")
    for text in LOOPS[effective.loop].fallbacks(spec, effective.loop_settings):
        yield Note("fallback", f"Fallback: {text}")
    # Where the choice was left to the library, it explains a fall from NCCL in its own warning.
    fell = record.layout.device_type == "gpu" and not asked and ran in ("ring", "gloo", "mpi")
    for text in effective.warnings:
        yield Note("fallback" if fell and "NCCL" in text else "warning", _sentence(text))


def _reason(record: RunRecord) -> str:
    return _sentence(record.reason or "no reason was recorded")


def _sentence(text: str) -> str:
    text = " ".join(text.split())
    return text if text.endswith((".", "?", "!")) else f"{text}."
