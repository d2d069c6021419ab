"""Train a Keras model to tell three noisy waveforms apart, and push its metrics to a Pushgateway."""

import argparse
from pathlib import Path

import keras
import numpy as np
from prometheus_client import CollectorRegistry, Gauge, push_to_gateway


class Push(keras.callbacks.Callback):
    def __init__(self, gateway, labels):
        super().__init__()
        self.gateway, self.labels = gateway, labels

    def on_epoch_end(self, epoch, logs):
        registry = CollectorRegistry()
        for name, value in {"step": self.model.optimizer.iterations.numpy(), **logs}.items():
            Gauge(f"train_{name}", f"Keras' {name}", registry=registry).set(float(value))
        try:
            push_to_gateway(self.gateway, "keras", registry, grouping_key=self.labels, timeout=5)
        except OSError as error:  # no reason to stop training
            print(f"could not push to {self.gateway}: {error}", flush=True)


def waveforms(count):
    """Sine, square and sawtooth waves of any phase and pitch, and which each one is."""
    random = np.random.default_rng(0)
    turns = random.uniform(2, 4, (count, 1)) * np.linspace(0, 1, 64) + random.uniform(size=(count, 1))
    sine = np.sin(2 * np.pi * turns)
    kinds = random.integers(3, size=count)
    waves = np.choose(kinds[:, None], [sine, np.sign(sine), 2 * (turns % 1) - 1])
    return (waves + random.normal(0, 0.3, waves.shape))[..., None].astype("float32"), kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pushgateway", required=True, metavar="HOST:PORT")
    parser.add_argument("--label", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--output", type=Path, default="/checkpoints")
    parser.add_argument("--epochs", type=int, default=500)
    args = parser.parse_args()

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((64, 1)),
            keras.layers.Conv1D(32, 7, activation="relu"),
            keras.layers.Conv1D(32, 7, activation="relu"),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    callbacks = [
        keras.callbacks.BackupAndRestore(str(args.output / "backup")),  # what a restart resumes from
        Push(args.pushgateway, dict(label.split("=", 1) for label in args.label)),
    ]
    model.fit(*waveforms(8000), validation_split=0.2, epochs=args.epochs, callbacks=callbacks, verbose=2)
    model.save(args.output / "model.keras")


if __name__ == "__main__":
    main()
