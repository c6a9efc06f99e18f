"""One run of the `doberman` program, apart from who waits for it."""

import json
import logging
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from ._errors import OF_KIND, DobermanError, HostError, NotInstalledError, NotRunningError, OptionsError

T = TypeVar("T")

# The status of doberman's own failure.
_FAILURE = 125

_logger = logging.getLogger("doberman_sandbox")


@dataclass(frozen=True)
class Call(Generic[T]):
    """What to run, and what its answers mean."""

    arguments: Sequence[str]
    parse: Callable[[bytes], T]
    # What doberman's "no" means for this call. Without one, doberman names the kind.
    refusal: type[DobermanError] | None = None
    # The guest's variables. Other users can read a command line, but not an environment.
    carried: Mapping[str, str] = field(default_factory=dict, repr=False)


class Invocation(Generic[T]):
    """A call's command line and environment, and the file in which doberman reports its failure.

    Failures are never read from stderr, where a guest could write one.
    """

    def __init__(self, program: Path, call: Call[T]) -> None:
        self._call = call
        self._report = tempfile.NamedTemporaryFile(prefix="doberman-")  # noqa: SIM115 - `close` does
        self.argv = [str(program), *call.arguments]
        self.env = {**os.environ, **call.carried, "DOBERMAN_FAILURE_FILE": self._report.name}

    def close(self) -> None:
        self._report.close()

    def not_started(self, error: OSError) -> DobermanError:
        message = f"cannot run {self.argv[0]}: {error.strerror}"
        if isinstance(error, FileNotFoundError | PermissionError):
            return NotInstalledError(message, "install doberman, or pass its path as `program`")
        return HostError(message, "check this process's limits, and the length of the command")

    def raise_reported(self) -> None:
        """Call it when the program has ended."""
        self._report.seek(0)
        text = self._report.read()
        if not text:
            return
        report = json.loads(text)
        if report["kind"] == "not_running":
            raise NotRunningError(report["message"], report["hint"])
        error = self._call.refusal or OF_KIND.get(report["kind"], HostError)
        raise error(report["message"], report["hint"])

    def answer(self, status: int, stdout: bytes, stderr: bytes) -> T:
        """What a call of doberman's own has come to."""
        said = stderr.decode(errors="replace").strip()
        if said:
            _logger.info("%s", said)
        try:
            self.raise_reported()
        except DobermanError as error:
            # What came before has the output of a set-up that failed, or the files of a conflict.
            if before := f"\n{said}".rpartition("\nerror: ")[0].strip():
                error.add_note(before)
            raise
        if status == _FAILURE and not stdout:
            # Only the parser of flags fails without a report.
            raise OptionsError(said, "check the options, and that the program is no older than this package")
        if status < 0 or (status != 0 and not stdout):
            raise HostError(f"doberman ended with status {status}: {said}", "`doberman doctor` checks this machine")
        return self._call.parse(stdout)
