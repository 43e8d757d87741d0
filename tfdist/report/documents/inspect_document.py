"""Build what `tfdist inspect` prints."""

from dataclasses import replace

from tfdist.analysis.rows import plain_row
from tfdist.report.document import Details, Document, Paragraphs, Part, Table
from tfdist.report.documents import output_rows
from tfdist.report.numbers import byte_size
from tfdist.report.tables import Column, number
from tfdist.spec.anatomy import Anatomy

LAYERS_IN_BRIEF = 20


def _shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))


_COLUMNS = [
    Column("name", "Layer"),
    Column("type", "Type"),
    number("output_shape", "Output", _shape),
    number("activations", "Activations"),
    number("parameters", "Parameters"),
    number("parameters_without_biases", "Without\nbiases"),
    number("macs", "Multiply-\naccumulates"),
    number("receptive_field", "Receptive\nfield"),
]


def anatomy_document(anatomy: Anatomy, batch_size: int, device_type: str, xla: bool) -> Document:
    subject, totals = anatomy.subject, anatomy.totals()
    footprint, precision = anatomy.footprint, subject.precision
    xla = xla and footprint.held_under_xla is not None
    memory = footprint.memory(batch_size, xla=xla)
    layers = [layer.model_dump() for layer in anatomy.layers]
    training = output_rows.MemoryRow(
        gradient_bytes=memory["gradients"],
        batch_size=batch_size,
        precision=precision,
        training_memory_bytes=sum(memory.values()),
        training_memory_parts=memory,
        layers=layers,
        device_type=device_type,
        xla=xla,
        training_flops=round(footprint.flops),
    )
    whole = {
        "model": subject.name,
        "input_shape": subject.input_shape,
        "classes": subject.classes,
        **totals,
        **plain_row(training),
    }
    rows = [*layers, {"name": "Total", **totals}]
    flat = [row | {"output_shape": "x".join(map(str, row["output_shape"]))} for row in rows]
    parts = ", ".join(f"{name} {byte_size(size)}" for name, size in memory.items())
    answer = [
        f"{subject.name} has {totals['trainable_parameters']:,} trainable parameters, so each "
        f"device sends {byte_size(memory['gradients'])} of gradients in a step.",
        f"Training it at a batch of {batch_size:,} in {precision} should take "
        f"{byte_size(sum(memory.values()))}, on a {device_type.upper()} "
        f"{'under' if xla else 'without'} XLA.",
    ]
    facts = [
        f"Operations to train on one example: {round(footprint.flops):,}",
        f"Estimated training memory: {parts}",
    ]
    table = Table(anatomy.title, rows, _COLUMNS, by_series=False)
    brief = table if len(layers) <= LAYERS_IN_BRIEF else replace(table, rows=rows[-1:])
    blocks: list[Part] = [Paragraphs(answer), Details([table, Paragraphs(facts)], [brief])]
    more = "For every layer, the operations and the parts of the memory, add --details."
    return Document(blocks=blocks, json=whole, csv=flat, more=more)
