"""Repeat a study's points, a round at a time, until they are settled or a limit is reached."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfdist.analysis.summary import summarise
from tfdist.analysis.verdicts import standing_of
from tfdist.study.dispatch import Dispatcher, StudyResult
from tfdist.study.repeats import FIRST_REPEATS, Repeats


def first_round(dispatcher: Dispatcher[Any, Any], planned: Sequence[Any]) -> list[Any]:
    points = dispatcher.points_by_run(planned).values()
    return dispatcher.only(planned, dict.fromkeys(points, range(FIRST_REPEATS)))


def run_until_settled(
    dispatcher: Dispatcher[Any, Any], planned: Sequence[Any], repeats: Repeats
) -> StudyResult:
    """Make as many of the `planned` repeats as are needed. The caller holds the folder's lock.

    A stored run is taken up in the round that would have made it, so a study resumes as it went.
    """
    result = dispatcher.run(first_round(dispatcher, planned))
    records, made = {record.id: record for record in result.records}, dict[str, int]()
    while True:
        standing = standing_of(summarise(records.values()).points, repeats.tolerance)
        owners = dispatcher.points_by_run(planned)
        # A point that fails as often as not would only fail again.
        able = (point for point in standing.unsettled if point.failed_repeats < point.repeats)
        wanted = {owners[run] for point in able for run in point.run_ids if run in owners}
        following = {name: made.get(name, FIRST_REPEATS) for name in wanted}
        following = {name: n for name, n in following.items() if n < (repeats.most or 0)}
        if result.stopped or not following:
            return replace(result, records=list(records.values()), standing=standing)
        one_more = {name: range(count, count + 1) for name, count in following.items()}
        result = dispatcher.run(dispatcher.only(planned, one_more))
        made |= {name: more.stop for name, more in one_more.items()}
        records |= {record.id: record for record in result.records}
