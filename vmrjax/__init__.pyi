from . import extend, layers, losses, metrics, models
from ._support.errors import UserError
from .analysis.audits.audit import audit
from .analysis.documents.page import Document
from .analysis.ood import write_ood
from .analysis.reports.report import report
from .analysis.scoring.scoring import score
from .analysis.sweeps.running import Swept, sweep
from .config.loading import load_config
from .data.encoded import EncodedVideo
from .data.library import Library
from .data.prepare import prepare
from .inference.answers import Found, Match
from .inference.retriever import Retriever
from .storage.exports import export
from .storage.loading import load
from .storage.official.importing import import_checkpoint
from .storage.official.weights import read_official_weights
from .training.evaluation.evaluate import evaluate
from .training.train import make_job, train
from .video.encoders.extract import extract

__version__: str
__all__ = [
    "Document",
    "EncodedVideo",
    "Found",
    "Library",
    "Match",
    "Retriever",
    "Swept",
    "UserError",
    "audit",
    "evaluate",
    "export",
    "extend",
    "extract",
    "import_checkpoint",
    "layers",
    "load",
    "load_config",
    "losses",
    "make_job",
    "metrics",
    "models",
    "prepare",
    "read_official_weights",
    "report",
    "score",
    "sweep",
    "train",
    "write_ood",
]
