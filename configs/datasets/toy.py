"""Built in and generated: no files needed, with a model small enough to train in a minute."""

from ml_collections import ConfigDict

from vmrjax.config import update_present


def apply(config: ConfigDict) -> None:
    config.data.words = "learned"
    config.data.insert_seconds = (10.0, 15.0)
    update_present(config.model, width=32, text_layers=1)
    config.train.update(epochs=6, batch_size=16, learning_rate=3e-3)
