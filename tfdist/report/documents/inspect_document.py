"""Build what `tfdist inspect` prints."""

from tfdist.report.document import Block, Document, Paragraphs, Table
from tfdist.report.numbers import byte_size
from tfdist.report.tables import Column, number
from tfdist.spec.anatomy import Anatomy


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
    whole = {
        "model": subject.name,
        "input_shape": subject.input_shape,
        "classes": subject.classes,
        **totals,
        "gradient_bytes": memory["gradients"],
        "batch_size": batch_size,
        "precision": precision,
        "training_memory_bytes": sum(memory.values()),
        "training_memory_parts": memory,
        "layers": layers,
        "device_type": device_type,
        "xla": xla,
        "training_flops": round(footprint.flops),
    }
    rows = [*layers, {"name": "Total", **totals}]
    flat = [row | {"output_shape": "x".join(map(str, row["output_shape"]))} for row in rows]
    parts = ", ".join(f"{name} {byte_size(size)}" for name, size in memory.items())
    facts = [
        f"Trainable parameters: {totals['trainable_parameters']:,}",
        f"Gradients per step, from each device: {memory['gradients']:,} bytes "
        f"({byte_size(memory['gradients'])})",
        f"Operations to train on one example: {round(footprint.flops):,}",
        f"Estimated training memory at a batch of {batch_size:,} in {precision}, on a "
        f"{device_type.upper()} {'under' if xla else 'without'} XLA: "
        f"{byte_size(sum(memory.values()))} ({parts})",
    ]
    blocks: list[Block] = [Table(anatomy.title, rows, _COLUMNS, by_series=False), Paragraphs(facts)]
    return Document(blocks=blocks, json=whole, csv=flat)
