"""Forecast one of seven made-up weather readings with an LSTM."""

import argparse

import keras
import numpy as np

WINDOW, READINGS = 12, 7


def windows(readings, batch_size):
    return keras.utils.timeseries_dataset_from_array(
        readings, readings[2 * WINDOW :, 1:2], WINDOW, sampling_rate=2, batch_size=batch_size
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, required=True)
    parser.add_argument("--batch-size", type=int, default=64)
    flags = parser.parse_args()

    noise = np.random.default_rng(0).normal(0, 0.1, (700, READINGS))
    readings = np.sin(np.arange(700)[:, None] / np.arange(3, 3 + READINGS)) + noise
    model = keras.Sequential(
        [keras.Input((WINDOW, READINGS)), keras.layers.LSTM(flags.units), keras.layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(5e-3), "mse", metrics=["mae"])
    model.fit(
        windows(readings[:545], flags.batch_size),
        epochs=3,
        validation_data=windows(readings[545:], flags.batch_size),
        callbacks=[keras.callbacks.EarlyStopping(patience=2), keras.callbacks.CSVLogger("log.csv")],
    )


if __name__ == "__main__":
    main()
