"""The process that `process.call` starts."""

import os
import pickle
import signal
import sys
import threading
import traceback
from pathlib import Path

from cluster import environment, interruption
from kallos.errors import Refusal


def _stop_once_the_caller_is_gone() -> None:
    """It holds our standard input open, and a notebook's kernel may be killed at any time."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main(asked: Path, answered: Path) -> None:
    environment.keep_libraries_private()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    interruption.stop_as_on_ctrl_c()
    threading.Thread(target=_stop_once_the_caller_is_gone, daemon=True).start()
    try:
        function, arguments = pickle.loads(asked.read_bytes())
        outcome = function(*arguments)
    except Refusal as refusal:
        outcome = Refusal(str(refusal))
    except Exception as error:
        # Not every library's error survives a pickle.
        outcome = RuntimeError(f"Kallos failed: {error}")
        outcome.add_note(traceback.format_exc())
    answered.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
