"""The learner, in a process of its own. The page then never waits for it, nor falls with it."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, Self

from cluster import environment
from cluster.console import say
from kallos.errors import Refusal, or_raise
from pipelines.rating.messages import Advice, Registered
from pipelines.rating.session import Session

# It yields the processor to the page and the browser.
_NICENESS = 10


class BackgroundLearner:
    """Keeps the session advised for as long as the block lasts."""

    def __init__(self, make_learner: Callable[[], Any], session: Session) -> None:
        """`make_learner` is pickled, and called in the new process."""
        self._session, self._is_stopping = session, False
        # Why there is no model, if there is none.
        self.problem: str | None = None
        context = multiprocessing.get_context("spawn")
        self._pipe, self._far_end = context.Pipe()
        self._process = context.Process(target=_answer_calls, args=(self._far_end,))
        # One call at a time, in the order in which they were made.
        self._calls = ThreadPoolExecutor(1)
        self._adviser = threading.Thread(target=self._keep_advising, args=(make_learner,))

    def __enter__(self) -> Self:
        self._process.start()
        self._far_end.close()
        self._adviser.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._adviser.join()
        self._process.join()
        self._calls.shutdown()

    def stop(self) -> None:
        """Calls that are under way fail at once."""
        self._is_stopping = True
        self._session.changed.set()
        self._process.terminate()

    def ranked(self, most: int) -> list[str]:
        return self._call("ranked", self._session.situation(), most)

    def register(self, name: str) -> Registered:
        return self._call("register", name)

    def _keep_advising(self, make_learner: Callable[[], Any]) -> None:
        session, advice = self._session, Advice(has_more_to_do=True)
        try:
            self._exchange(make_learner)
            while (advice.has_more_to_do or session.changed.wait()) and not self._is_stopping:
                session.changed.clear()
                session.take(advice := self._call("advise", session.situation()))
        except Refusal as reason:
            if not self._is_stopping:
                self.problem = str(reason)
                say(f"With no model, images come at random. Answers are still saved. {reason}")

    def _call(self, method: str, *arguments: Any) -> Any:
        if self.problem:
            raise Refusal(self.problem)
        return self._exchange((method, arguments))

    def _exchange(self, message: object) -> Any:
        def send_and_wait() -> Any:
            try:
                self._pipe.send(message)
                return self._pipe.recv()
            except (EOFError, OSError):
                return Refusal("The model's process has ended.")

        return or_raise(self._calls.submit(send_and_wait).result())


def _answer_calls(pipe: Connection) -> None:
    # Ctrl-C reaches both processes, and the other one ends this.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.nice(_NICENESS)
    learner = None
    while True:
        message, outcome = pipe.recv(), None
        try:
            if learner is None:
                learner = message()
            else:
                outcome = getattr(learner, message[0])(*message[1])
        except Refusal as refusal:
            outcome = Refusal(str(refusal))
        except Exception as error:
            traceback.print_exc()
            logs = environment.home() / "logs"
            outcome = Refusal(f"The model failed: {error}. The details are in {logs}")
        pipe.send(outcome)


def _end_with_parent() -> None:
    """Even if that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
