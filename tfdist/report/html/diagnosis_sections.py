"""The sections on why the points are as fast as they are, and on all-reduce benchmarks."""

from tfdist.analysis.diagnosis import diagnose
from tfdist.analysis.grouping import grouped
from tfdist.analysis.summary import Summary
from tfdist.report.document import Table
from tfdist.report.documents import allreduce_document, diagnosis_document
from tfdist.report.html import blocks
from tfdist.report.html.blocks import Block


def diagnosis_section(summary: Summary) -> list[Block]:
    diagnoses = diagnose(summary.points)
    if not diagnoses:
        return []
    by_series = grouped(diagnoses, lambda found: found.point.series)
    rows = list(map(diagnosis_document.flat_row, diagnoses))
    return [
        blocks.statements(
            {name: [one.finding for one in ones] for name, ones in by_series.items()}
        ),
        blocks.table(Table("Shares of a step", rows, diagnosis_document.SHARE_COLUMNS)),
        *map(blocks.paragraph, diagnosis_document.note_lines(diagnoses)),
    ]


def allreduce_section(summary: Summary) -> list[Block]:
    if not summary.benchmarks:
        return []
    rows = list(map(allreduce_document.fit_row, summary.benchmarks))
    return [
        blocks.table(Table("Fitted latency and bandwidth", rows, allreduce_document.FIT_COLUMNS)),
        *map(blocks.paragraph, allreduce_document.note_lines(summary.benchmarks)),
    ]
