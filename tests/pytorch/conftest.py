import sys

import pytest

from tests.commands import require_strategy
from tfdist.util.frameworks import torch_folder


@pytest.fixture
def torch():
    """PyTorch in this process. Its folder comes last, so that TensorFlow keeps its own Horovod."""
    require_strategy("ddp")
    if str(torch_folder()) not in sys.path:
        sys.path.append(str(torch_folder()))
    import torch

    return torch
