"""Sessions for asyncio. Each call does what the one of the same name in `_blocking` does."""

import asyncio
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from typing import Self, TypeVar

from . import _answers
from ._blocking import Stream
from ._calls import Calls, Command, StrPath
from ._errors import DobermanError, NotRunningError, timed_out
from ._invocation import Call, Invocation
from ._types import Applied, Changes, Copied, Event, Held, Report, Result

T = TypeVar("T")

# asyncio refuses a longer line, and its own limit is less than a line of the log may have.
_LONGEST_LINE = 4 << 20


class AsyncProcess:
    """A command that runs in the guest."""

    def __init__(self, invocation: Invocation[T], child: asyncio.subprocess.Process) -> None:
        self._raise_reported = invocation.raise_reported
        self._child = child
        self.stdin = child.stdin
        self.stdout = child.stdout
        self.stderr = child.stderr

    async def wait(self) -> int:
        """Its exit status. Read its pipes first, or it may wait for you."""
        status = await self._child.wait()
        self._raise_reported()
        return status

    def terminate(self) -> None:
        """Sends it SIGTERM. A second later it is killed."""
        with suppress(ProcessLookupError):
            self._child.terminate()


class AsyncSession(Calls):
    """As `Session`, for `async with` and `await`. Cancelling a call ends what it started."""

    async def start(self) -> Self:
        """Boots the session, and returns once it takes commands."""
        invocation = Invocation(self._program, self._start())
        async with _running(invocation, DEVNULL, PIPE, PIPE) as process:
            reading = asyncio.ensure_future(process._child.communicate())
            try:
                stdout, stderr = await asyncio.shield(reading)
            except asyncio.CancelledError:
                process.terminate()
                announcement, _ = await reading
                # It may have come up at that very moment.
                if announcement:
                    self._id = _answers.session_id(announcement)
                    await self.__aexit__()
                raise
            self._id = invocation.answer(await process._child.wait(), stdout, stderr)
        return self

    async def exec(
        self,
        command: Command,
        *,
        input: bytes | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs a command to its end, and keeps all its output in memory. A string is a shell line."""
        stdin = DEVNULL if input is None else PIPE
        async with self.spawn(command, env=env, cwd=cwd, stdin=stdin, stderr=PIPE) as process:
            reading = asyncio.ensure_future(process._child.communicate(input))
            try:
                in_time, _ = await asyncio.wait([reading], timeout=timeout)
            finally:
                process.terminate()
                stdout, stderr = await reading
            if not in_time:
                raise timed_out(stdout, stderr)
            return Result(status=await process.wait(), stdout=stdout, stderr=stderr)

    def spawn(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        stdin: Stream = DEVNULL,
        stdout: Stream = PIPE,
        stderr: Stream = STDOUT,
    ) -> AbstractAsyncContextManager[AsyncProcess]:
        """Runs a command for as long as an `async with` lasts. By default, its `stdout` has both of its outputs."""
        return _running(Invocation(self._program, self._exec(command, env, cwd)), stdin, stdout, stderr)

    async def copy_out(self, path: StrPath, directory: StrPath) -> Copied:
        """Copies a file or directory of the guest into `directory`, through the checks for secrets."""
        return await self._run(self._copy_out(path, directory))

    async def diff(self) -> bytes:
        """What `apply` would change, as a patch for `git apply`. It works after the session's end too."""
        return await self._run(self._diff())

    async def changes(self) -> Changes:
        """The same as a list of files."""
        return await self._run(self._changes())

    async def events(self) -> AsyncGenerator[Event, None]:
        """All that has happened since the session's start, and all that will until its end."""
        async with _running(Invocation(self._program, self._events()), DEVNULL, PIPE, DEVNULL) as process:
            while process.stdout and (line := await process.stdout.readline()):
                yield _answers.event(line)
            await process.wait()

    async def held(self) -> list[Held]:
        """The requests that wait for an answer, oldest first."""
        return await self._run(self._held())

    async def grant(self, request: Held | str) -> None:
        """Lets what a held request covers pass, until another secret is read. Known values stay blocked."""
        await self._run(self._answer(request))

    async def refuse(self, request: Held | str) -> None:
        """Refuses what a held request covers, for the rest of the session."""
        await self._run(self._answer(request, "--refuse"))

    async def apply(
        self, *, merge: bool = False, branch: str | None = None, check: bool = False, allow_flagged: bool = False
    ) -> Applied:
        """Makes the session's changes in your workspace, or on a new `branch`. See `Session.apply`."""
        return await self._run(self._apply(merge=merge, branch=branch, check=check, allow_flagged=allow_flagged))

    async def stop(self) -> Report:
        """Ends the session, and returns when its results are out. A second call gives the same report."""
        if self._report is None:
            self._report = await self._run(self._stop())
        return self._report

    async def __aenter__(self) -> Self:
        return await self.start() if self._id is None else self

    async def __aexit__(self, *_: object) -> None:
        # Its timeout may have ended it. A task that is cancelled now must not leave it running.
        with suppress(NotRunningError):
            await _to_its_end(self.stop())

    async def _run(self, call: Call[T]) -> T:
        invocation = Invocation(self._program, call)
        async with _running(invocation, DEVNULL, PIPE, PIPE) as process:
            stdout, stderr = await process._child.communicate()
            return invocation.answer(await process._child.wait(), stdout, stderr)


async def _to_its_end(work: Awaitable[T]) -> T:
    """Puts a cancellation off until `work` is done."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with suppress(DobermanError):
            await task
        raise


@asynccontextmanager
async def _running(
    invocation: Invocation[T], stdin: Stream, stdout: Stream, stderr: Stream
) -> AsyncIterator[AsyncProcess]:
    with closing(invocation):
        try:
            child = await asyncio.create_subprocess_exec(
                *invocation.argv, env=invocation.env, stdin=stdin, stdout=stdout, stderr=stderr, limit=_LONGEST_LINE
            )
        except OSError as error:
            raise invocation.not_started(error) from error
        process = AsyncProcess(invocation, child)
        try:
            yield process
        finally:
            process.terminate()
            # asyncio sees the end of a process only once its pipes are read.
            await child.communicate()
