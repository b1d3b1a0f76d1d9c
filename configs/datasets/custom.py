"""Your own table or folder of tables, with a model that is small enough for a CPU. Alone, it means custom:robust."""

SETTINGS = {
    "data.words": "learned",
    "data.tokenizer": "nltk",
    "data.hold_out": "by_content",
    "data.window_seconds": None,
    "model.width": 64,
    "train.epochs": 20,
    "train.batch_size": 16,
    "train.learning_rate": 2e-3,
    # It only breaks ties: a half-trained model often gets all of a small `val` right already.
    "train.later_bonus": 1e-4,
}
