"""`load`: from what is stored to a `Retriever`."""

from vmrjax.inference.footage import Place
from vmrjax.inference.retriever import Retriever


def load(
    model: Place | None = None, *, encoder: str | None = None, rate: float | None = None, exact: bool = False
) -> Retriever:
    """Opens an export or a work directory, or with no `model`, zero-shot search.

    The encoder and the frames a second default to the model's. With `exact`, a library is searched without its index,
    and every frame of a video is encoded, as it is anyway for a model that was trained on such features.
    """
    if model is None:
        return Retriever(None, encoder, rate, exact)
    from vmrjax.storage.exports import read_model

    return Retriever(read_model(model), encoder, rate, exact)
