import sys

import pytest

from tests.components import require
from tfdist.util.frameworks import find_package, torch_folder


@pytest.fixture
def torch():
    """PyTorch in this process. Its folder comes last, so that TensorFlow keeps its own Horovod."""
    require(find_package("torch", "torch"), "PyTorch")
    if str(torch_folder()) not in sys.path:
        sys.path.append(str(torch_folder()))
    import torch

    return torch
