"""Convert a trained model into one that plain Keras can load."""

from typing import Any

import keras


def plain_model(model: keras.Model) -> keras.Model:
    """Return a float32 copy in stock layers, whose .keras file loads in safe mode without tfdist.

    Call it outside the strategy's scope. It takes normalised images and gives logits.
    """
    copies = {}

    def copy(layer: keras.Layer) -> keras.Layer:
        if hasattr(layer, "in_stock_parts"):
            return layer
        copies[layer] = type(layer).from_config(layer.get_config() | {"dtype": "float32"})
        return copies[layer]

    def call(layer: keras.Layer, *arguments: Any, **options: Any) -> Any:
        if hasattr(layer, "in_stock_parts"):
            return layer.in_stock_parts(*arguments)
        return layer(*arguments, **options)

    policy = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy("float32")
    try:
        images = keras.Input(model.input_shape[1:], dtype="float32", name=model.inputs[0].name)
        clone = keras.models.clone_model(model, images, clone_function=copy, call_function=call)
        plain = keras.Model(images, clone.outputs[0], name=model.name)
    finally:
        keras.mixed_precision.set_global_policy(policy)
    for layer, twin in copies.items():
        twin.set_weights(layer.get_weights())
    return plain
