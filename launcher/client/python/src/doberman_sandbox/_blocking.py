"""Sessions whose calls block."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from subprocess import DEVNULL, PIPE
from typing import IO, Self, TypeVar

from . import _answers
from ._calls import Calls, Command, StrPath
from ._errors import NotRunningError, timed_out
from ._invocation import Call, Invocation
from ._types import Applied, Changes, Copied, Event, Held, Report, Result

T = TypeVar("T")
# As for `subprocess.Popen`. None is this process's own stream.
Stream = int | IO[bytes] | None


class Process:
    """A command that runs in the guest. Leaving its `with` statement ends it."""

    def __init__(self, invocation: Invocation[bytes], stdin: Stream, stdout: Stream, stderr: Stream) -> None:
        self._invocation = invocation
        self._child = _spawn(invocation, stdin, stdout, stderr)
        self.stdin = self._child.stdin
        self.stdout = self._child.stdout
        self.stderr = self._child.stderr

    def wait(self) -> int:
        """Its exit status. Read its pipes first, or it may wait for you."""
        status = self._child.wait()
        self._invocation.raise_reported()
        return status

    def terminate(self) -> None:
        """Sends it SIGTERM. A second later it is killed."""
        self._child.terminate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._invocation), suppress(BrokenPipeError), self._child:
            self.terminate()


class Session(Calls):
    """One microVM with its gate and its log. Leaving its `with` statement stops it.

    Several threads may make calls at once.
    """

    def start(self) -> Self:
        """Boots the session, and returns once it takes commands."""
        with closing(Invocation(self._program, self._start())) as invocation:
            child = _spawn(invocation, DEVNULL, PIPE, PIPE)
            try:
                stdout, stderr = child.communicate()
            except BaseException:
                self._abandon_start(child)
                raise
            self._id = invocation.answer(child.returncode, stdout, stderr)
        return self

    def _abandon_start(self, child: subprocess.Popen[bytes]) -> None:
        child.terminate()
        announcement, _ = child.communicate()
        # It may have come up at that very moment.
        if announcement:
            self._id = _answers.session_id(announcement)
            self.__exit__()

    def exec(
        self,
        command: Command,
        *,
        input: bytes | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs a command to its end, and keeps all its output in memory. A string is a shell line."""
        with self.spawn(command, env=env, cwd=cwd, stdin=DEVNULL if input is None else PIPE, stderr=PIPE) as process:
            try:
                stdout, stderr = process._child.communicate(input, timeout)
            except subprocess.TimeoutExpired:
                process.terminate()
                raise timed_out(*process._child.communicate()) from None
            return Result(status=process.wait(), stdout=stdout, stderr=stderr)

    def spawn(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        stdin: Stream = DEVNULL,
        stdout: Stream = PIPE,
        stderr: Stream = subprocess.STDOUT,
    ) -> Process:
        """Starts a command, and gives you its streams. By default, its `stdout` has both of its outputs."""
        return Process(Invocation(self._program, self._exec(command, env, cwd)), stdin, stdout, stderr)

    def copy_out(self, path: StrPath, directory: StrPath) -> Copied:
        """Copies a file or directory of the guest into `directory`, through the checks for secrets."""
        return self._run(self._copy_out(path, directory))

    def diff(self) -> bytes:
        """What `apply` would change, as a patch for `git apply`. It works after the session's end too."""
        return self._run(self._diff())

    def changes(self) -> Changes:
        """The same as a list of files."""
        return self._run(self._changes())

    def events(self) -> Iterator[Event]:
        """All that has happened since the session's start, and all that will until its end."""
        with Process(Invocation(self._program, self._events()), DEVNULL, PIPE, DEVNULL) as process:
            yield from map(_answers.event, process.stdout or ())
            process.wait()

    def held(self) -> list[Held]:
        """The requests that wait for an answer, oldest first."""
        return self._run(self._held())

    def grant(self, request: Held | str) -> None:
        """Lets what a held request covers pass, until another secret is read. Known values stay blocked."""
        self._run(self._answer(request))

    def refuse(self, request: Held | str) -> None:
        """Refuses what a held request covers, for the rest of the session."""
        self._run(self._answer(request, "--refuse"))

    def apply(
        self, *, merge: bool = False, branch: str | None = None, check: bool = False, allow_flagged: bool = False
    ) -> Applied:
        """Makes the session's changes in your workspace, or on a new `branch`. It works after the session's end too.

        A change to a file that the host may run, such as a CI workflow, needs `allow_flagged`.
        """
        return self._run(self._apply(merge=merge, branch=branch, check=check, allow_flagged=allow_flagged))

    def stop(self) -> Report:
        """Ends the session, and returns when its results are out. A second call gives the same report."""
        if self._report is None:
            self._report = self._run(self._stop())
        return self._report

    def __enter__(self) -> Self:
        return self.start() if self._id is None else self

    def __exit__(self, *_: object) -> None:
        # Its timeout may have ended it.
        with suppress(NotRunningError):
            self.stop()

    def _run(self, call: Call[T]) -> T:
        with closing(Invocation(self._program, call)) as invocation, _spawn(invocation, DEVNULL, PIPE, PIPE) as child:
            try:
                stdout, stderr = child.communicate()
            finally:
                child.terminate()
            return invocation.answer(child.returncode, stdout, stderr)


def _spawn(invocation: Invocation[T], stdin: Stream, stdout: Stream, stderr: Stream) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(invocation.argv, env=invocation.env, stdin=stdin, stdout=stdout, stderr=stderr)
    except OSError as error:
        invocation.close()
        raise invocation.not_started(error) from error
