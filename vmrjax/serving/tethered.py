"""Runs a command at low priority, and kills it when standard input closes, as it does however the server ends."""

import os
import subprocess
import sys
import threading

_NICENESS = 10

if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    process = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def kill_at_the_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        process.kill()

    threading.Thread(target=kill_at_the_end_of_input, daemon=True).start()
    status = process.wait()
    # As a shell reports a signal.
    sys.exit(status if status >= 0 else 128 - status)
