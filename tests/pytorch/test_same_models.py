"""Every built-in model is the same function of the same weights in both frameworks."""

import re

import numpy as np
import pytest

from tfdist.spec.models import MODELS

pytestmark = pytest.mark.slow

# An even and an odd side take different paddings before a stride.
SHAPES = {name: (info.min_size + 4, info.min_size + 5, 3) for name, info in MODELS.items()}
SHAPES["googlenet"] = (36, 33, 3)


@pytest.mark.parametrize("name", MODELS)
def test_both_frameworks_start_alike_and_give_the_same_logits(torch, name):
    import keras

    from tfdist.models.build import build_model, last_gammas
    from tfdist.models.pytorch.torch_build import build_module, exported_weights, zero_last_gammas

    keras.backend.clear_session(free_memory=False)  # Inception V3's layers are numbered from here.
    keras.mixed_precision.set_global_policy("float32")
    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
    model, module = build_model(name, SHAPES[name], 7), build_module(name, SHAPES[name], 7)
    views = exported_weights(module)
    assert {k: tuple(v.shape) for k, v in views.items()} == {w.path: w.shape for w in model.weights}
    trainable = sum(weight.numel() for weight in module.parameters())
    assert trainable == sum(np.prod(weight.shape) for weight in model.trainable_weights)

    generator = np.random.default_rng(0)
    for weight in model.weights:
        value, own = weight.numpy(), views[weight.path].numpy()
        if value.ndim > 1:  # PyTorch's own draws are other numbers of the same distribution.
            assert own.std() == pytest.approx(value.std(), rel=5 / value.size**0.5 + 0.01)
        else:  # At their starting values, these would hide a weight in the wrong place.
            np.testing.assert_array_equal(own, value)
            weight.assign(value := value + generator.uniform(-0.1, 0.1, value.shape))
        views[weight.path].copy_(torch.from_numpy(value))

    images = 20 * generator.standard_normal((3, *SHAPES[name]), np.float32)
    with torch.no_grad():
        found = module.eval()(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()
    expected = model(images).numpy()
    # The differences between images show the layers' work, where a bias could drown it.
    assert np.abs(found - expected).max() < 1e-3 * np.ptp(expected, axis=0).max()

    zero_last_gammas(module)
    zeroed = {key for key, view in views.items() if re.search("/gamma$", key) and not view.any()}
    assert zeroed == {gamma.path for gamma in last_gammas(model)}
