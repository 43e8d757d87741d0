"""Plain PyTorch with channels last. Under torchrun it is DistributedDataParallel over Gloo."""

import os

from common import CLASSES, LEARNING_RATE, MOMENTUM, parser, serve, take_core


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--compile", action="store_true")
    flags = arguments.parse_args()
    work = flags.workload
    rank, workers = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if workers > 1:
        take_core(rank)

    import torch
    import torch_models

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = getattr(torch_models, work.model)().to(memory_format=torch.channels_last)
    if workers > 1:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM)
    images = torch.randn(work.batch_size, work.side, work.side, 3).permute(0, 3, 1, 2)
    labels = torch.randint(CLASSES, [work.batch_size])
    forward = torch.compile(model) if flags.compile else model

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=work.precision == "bf16"):
            loss = torch.nn.functional.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()

    serve(step, sum(weight.numel() for weight in model.parameters()))


main()
