"""Picks the command, and turns a user's mistake into a message and exit status 2."""

import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from tqdm import tqdm

from vmrjax import __version__
from vmrjax._support.errors import Stopped, UserError, first_line, is_out_of_memory, suggestion, system_refusal
from vmrjax._support.stopping import stopping_at_once
from vmrjax.cli.huge_pages import restart_with_huge_pages

# Summaries stand here so that `--help` imports no command.
COMMANDS = {
    "predict": "Find the moments that a sentence describes, in a video or a library",
    "extract": "Turn a folder of videos into features",
    "serve": "Search, label and teach a library from a browser",
    "subtitles": "Write what is said in a library or a video as .srt or .vtt",
    "demo": "Run the whole job on built-in data, offline",
    "check": "Try this machine's GPUs or TPUs against its CPU",
    "train": "Prepare data, train or resume, and score every test split",
    "sweep": "Train models × seeds × settings, such as a paper's table",
    "report": "Make tables, tests and figures from runs and predictions",
    "audit": "Show whether labels can be guessed, and whether a system guesses",
    "ood": "Write the test split with noise prepended, for other code bases",
    "evaluate": "Score a run or an export, on its own data or on other data",
    "export": "Write a run's model into a folder that stands alone",
    "import": "Make an export from an official PyTorch checkpoint",
    "score": "Score any system's predictions",
    "inspect": "Show how annotations and features were read",
    "list": "Show the datasets, backbones and methods, or one preset's settings",
    "fetch": "Download GloVe vectors, a dataset's annotations or an encoder",
}
_COMPUTING = ("demo", "check", "train", "sweep", "audit", "evaluate", "extract", "predict", "serve", "subtitles")
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        if arguments and arguments[0] in _COMPUTING:
            restart_with_huge_pages()
            # Importing and tracing make millions of objects that stay, which Python would go through again and again.
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _set_up_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console that cannot show a user's text must not stop the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stopping_at_once():
            _dispatch(arguments)
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(stop.status)
    except BrokenPipeError:
        # The reader, `head` for one, has what it wanted. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if not (message := _machine_fault(error)):
            raise
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)


def _machine_fault(error: Exception) -> str | None:
    """Returns a message for what can strike anywhere and is no fault of the code or the input."""
    if is_out_of_memory(error):
        return (
            f"Out of memory ({first_line(error)}). Nothing is damaged. Free some memory or raise the limit on it, "
            "or give the command less data at a time."
        )
    if isinstance(error, AttributeError) and "get_opaque_trace_state" in str(error):
        return "This version of Flax is too old for this version of JAX. Run `pip install --upgrade flax`."
    if refusal := system_refusal(error):
        place = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        return f"{place}{refusal}. Put that right, and repeat the command."
    return None


def _dispatch(arguments: Sequence[str]) -> None:
    command = arguments[0] if arguments else "--help"
    if command == "help" and len(arguments) > 1:
        _dispatch([arguments[1], "--help"])
    elif command in ("--help", "-h", "help"):
        listing = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
        print(f"Video moment retrieval in JAX.\n\nUsage: vmrjax COMMAND [FLAGS]\n\nCommands:\n{listing}\n")
        print("`vmrjax COMMAND --help` lists a command's flags.")
    elif command == "--version":
        print(f"vmrjax {__version__}")
    elif command in COMMANDS:
        module = importlib.import_module(f"vmrjax.cli.{command}")
        module.FLAGS.parse(arguments[1:])
        module.run()
    else:
        raise UserError(f"Unknown command '{command}'. {suggestion(command, COMMANDS)}")


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def _set_up_logging() -> None:
    ours = logging.getLogger("vmrjax")
    ours.handlers, ours.propagate = [_AboveTheBar()], False
    ours.setLevel(logging.INFO)
    # Orbax and TFDS log their routine through absl, and tracebacks of faults that they then raise.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    sys.unraisablehook = _unless_after_a_failed_checkpoint


def _unless_after_a_failed_checkpoint(fault: "sys.UnraisableHookArgs") -> None:
    """When one array cannot be read or written, the others report to an event loop that Orbax has closed by then."""
    if str(fault.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(fault)
