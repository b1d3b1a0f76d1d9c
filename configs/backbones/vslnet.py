"""VSLNet (Zhang et al., ACL 2020): predicts the start and the end among highlighted clips."""

from ml_collections import ConfigDict


def apply(config: ConfigDict) -> None:
    config.data.update(words="glove.840B", tokenizer="nltk")
    config.model.update(
        width=128,
        max_positions=128,
        heads=8,
        character_width=50,
        dropout=0.2,
        predictor="rnn",
        highlight_weight=5.0,
        nms=0.5,
        batch_padding=False,
    )
    config.train.update(
        epochs=100,
        batch_size=16,
        schedule="linear",
        weight_decay=0.01,
        clip_norm=1.0,
        validations_per_epoch=2,
        select_by=("R@1,IoU=0.7",),
    )
