"""`tfdist inspect` shows what a model holds and costs, layer by layer."""

from typing import Any

import click

from tfdist.cli.command_classes import command, option
from tfdist.cli.completion import offer
from tfdist.cli.shared_flags import result_options
from tfdist.cli.spec_flags import DATA_OPTIONS, data_options, single_values, spec_option
from tfdist.cli.streams import note, show
from tfdist.report.console import activity
from tfdist.spec.footprint import UNTRACED
from tfdist.spec.models import BLOCKS, MODELS
from tfdist.spec.options.length import DEFAULT_BATCH_SIZE
from tfdist.spec.run_spec import make_spec

_OF_THE_STEP = ("batch_size", "precision", "device_type", "xla")


@command(
    "tfdist inspect resnet50 --input-shape 224,224,3 --classes 1000",
    "tfdist inspect examples/model.py:build --dataset examples/model.py:load --batch-size 256",
    epilog=f"Models: {', '.join(MODELS)}.\n\nBlocks: {', '.join(BLOCKS)}.",
)
@click.argument("model", shell_complete=offer([*MODELS, *BLOCKS], or_path=True))
@spec_option("input_shape", "Shape of one example. Default: the model's usual one.")
@spec_option("classes", "Classes to tell apart. Default: the model's usual number.")
@spec_option(
    "batch_size", f"Batch per device, for the estimate of memory. Default: {DEFAULT_BATCH_SIZE}."
)
@spec_option("precision", "For the estimate of memory. Default: fp32.")
@spec_option("device_type", "For the estimate of memory. Default: gpu if this machine has one.")
@spec_option("xla", "For the estimate of memory. Default: on for GPUs.")
@spec_option(
    "dataset", "Your own model takes its inputs and classes from this. Default: synthetic."
)
@data_options()
@spec_option("code_dir")
@option("--filters", metavar="N,...", help="The filters of an inception block's convolutions.")
@option("--kernel-sizes", metavar="N,...", help="The kernels of conv_stack. Default: 5,5,5.")
@result_options
def inspect(model: str, output_format: str, **flags: Any) -> None:
    """Count a model's parameters, operations and memory, layer by layer.

    MODEL is one of the names below, or your own: pkg.module:function, FILE.py:function or
    FILE.keras.
    """
    from tfdist.report.documents.inspect_document import anatomy_document
    from tfdist.study.inspection import anatomy_of, choose_subject, with_data
    from tfdist.util.gpus import find_gpus

    data = {name: flags.pop(name) for name in ("dataset", *DATA_OPTIONS)}
    spec = make_spec(single_values({name: flags.pop(name) for name in _OF_THE_STEP}))
    on_gpu = bool(find_gpus().present) if spec.device_type == "auto" else spec.device_type == "gpu"
    xla = on_gpu if spec.xla == "auto" else spec.xla == "on"
    step = {"precision": spec.precision, "kernels": "stock" if on_gpu else spec.kernels}
    subject = choose_subject(model, **flags).model_copy(update=step)
    with activity() as say:
        anatomy = anatomy_of(with_data(subject, data, say))
    batch_size = spec.batch_size or DEFAULT_BATCH_SIZE
    show(anatomy_document(anatomy, batch_size, "gpu" if on_gpu else "cpu", xla), output_format)
    if not anatomy.footprint.traced:
        note(UNTRACED)
    elif subject.is_users:
        note(
            "Multiply-accumulates are those of Keras's dense, convolutional and recurrent layers. "
            "Only the operations to train, and the memory, count attention and your own products."
        )
