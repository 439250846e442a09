"""Keeps an object in a process of its own, which is replaced when it dies or hangs.

A fault on a GPU spoils its whole process, and some libraries exit on a shape that they lack.
"""

import contextlib
import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Generic, TypeVar

_Subject = TypeVar("_Subject")
_Result = TypeVar("_Result")
# The object calls this with a name as a step begins, and with None as it ends.
Announce = Callable[[str | None], None]


class LostError(RuntimeError):
    """The process can do no more. The object may raise this too."""

    def __init__(self, cause: str, step: str | None = None) -> None:
        super().__init__(cause)
        self.step = step


class Worker(Generic[_Subject]):
    """A step may take `timeout` seconds. If that is 0, the object stays in this process."""

    def __init__(self, make: Callable[[Announce], _Subject], timeout: int) -> None:
        self._make, self._timeout = make, timeout
        self._own = None if timeout else make(lambda step: None)
        self._child: tuple[BaseProcess, Connection] | None = None

    def call(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        """Returns function(the object, *arguments)."""
        if self._own is not None:
            return function(self._own, *arguments)
        process, pipe = self._child = self._child or self._start()
        try:
            # If the process has died, the answer says how.
            with contextlib.suppress(ConnectionError):
                pipe.send((function, arguments))
            result: _Result = self._answer(process, pipe)
        except BaseException:
            process.kill()
            self.close()
            raise
        return result

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            pipe.close()
            # A driver whose GPU has hung may never let go of the process.
            process.join(self._timeout)
            process.kill()

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._make, theirs))
        with theirs:
            process.start()
        return process, ours

    def _answer(self, process: BaseProcess, pipe: Connection) -> Any:
        step = None
        while pipe.poll(self._timeout if step else None):
            try:
                kind, value = pipe.recv()
            except (EOFError, ConnectionError):
                process.join()
                raise LostError(f"its process ended with status {process.exitcode}", step) from None
            if kind == "returned":
                return value
            if kind == "raised":
                raise value
            step = value
        raise LostError(f"no answer within the timeout of {self._timeout} s", step)


def _serve(make: Callable[[Announce], object], pipe: Connection) -> None:
    subject = None
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = pipe.recv()
            try:
                subject = subject or make(lambda step: pipe.send(("step", step)))
                pipe.send(("returned", function(subject, *arguments)))
            except Exception as error:  # The parent raises it.
                pipe.send(("raised", error))
