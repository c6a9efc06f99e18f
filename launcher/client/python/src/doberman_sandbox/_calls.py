"""A session's options, and the command line behind each of its calls. Nothing here waits."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from . import _answers, _program
from ._errors import ApplyError, CommandError, ExportError, HostError, NotHeldError, NotRunningError, OptionsError
from ._invocation import Call
from ._types import Applied, Changes, Copied, Held, Report

StrPath = str | os.PathLike[str]
# A string is a shell line, for `sh -c`.
Command = str | Sequence[StrPath]


class Calls:
    """What `Session` and `AsyncSession` share."""

    def __init__(
        self,
        workspace: StrPath,
        *,
        profile: StrPath | None = None,
        image: str | None = None,
        allow: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        setup: str | None = None,
        setup_inputs: Sequence[str] = (),
        commit: str | None = None,
        output: StrPath | None = None,
        backend: Literal["auto", "firecracker", "qemu"] | None = None,
        flags: Sequence[str] = (),
        program: StrPath | None = None,
    ) -> None:
        """Describes a session on a copy of `workspace`. `start`, or a `with` statement, boots it.

        Each option is the flag of `doberman start` with that name, and `flags` takes any other. `timeout` is in
        seconds. `program` is the path of `doberman`, in place of the one on PATH.
        """
        self._workspace = Path(workspace)
        self._program = _program.find(self._workspace) if program is None else Path(program).absolute()
        self._env = dict(env or {})
        self._flags = [
            *_flags(profile=profile, image=image, setup=setup, commit=commit, output=output, backend=backend),
            *_flags(timeout=None if timeout is None else f"{round(timeout * 1000)}ms"),
            *(f"--allow={destination}" for destination in _listed(allow, "allow")),
            *(f"--setup-input={pattern}" for pattern in _listed(setup_inputs, "setup_inputs")),
            *_listed(flags, "flags"),
        ]
        self._id: str | None = None
        self._report: Report | None = None

    @property
    def id(self) -> str:
        """The id that `doberman log`, `apply` and the other commands take."""
        if self._id is None:
            raise NotRunningError("the session has not been started", "call `start`, or use a `with` statement")
        return self._id

    def _start(self) -> Call[str]:
        if self._id is not None:
            raise OptionsError(f"session {self._id} has been started already", "make a new session")
        carriers, carried = _carry(self._env)
        arguments = ["start", "--json", *self._flags, *carriers, "--", str(self._workspace)]
        return Call(arguments, _answers.session_id, carried=carried)

    def _exec(self, command: Command, env: Mapping[str, str] | None, cwd: StrPath | None) -> Call[bytes]:
        argv = ["sh", "-c", command] if isinstance(command, str) else [os.fspath(word) for word in command]
        if not argv:
            raise OptionsError("the command is empty", "give a program and its arguments, or a shell line")
        carriers, carried = _carry(env or {})
        return Call(["exec", self.id, *_flags(workdir=cwd), *carriers, "--", *argv], bytes, CommandError, carried)

    def _copy_out(self, path: StrPath, directory: StrPath) -> Call[Copied]:
        arguments = ["cp", "--json", "--", self.id, os.fspath(path), os.fspath(directory)]
        return Call(arguments, lambda text: _answers.copied(text, Path(directory)), ExportError)

    def _diff(self) -> Call[bytes]:
        return Call(["diff", self.id], bytes, ExportError)

    def _changes(self) -> Call[Changes]:
        return Call(["diff", "--json", self.id], _answers.changes, ExportError)

    def _events(self) -> Call[bytes]:
        return Call(["log", "--follow", "--json", self.id], bytes, HostError)

    def _held(self) -> Call[list[Held]]:
        return Call(["approve", "--json", "--session", self.id], _answers.held, HostError)

    def _answer(self, request: Held | str, *flags: str) -> Call[bytes]:
        held_id = request.id if isinstance(request, Held) else request
        return Call(["approve", "--session", self.id, *flags, "--", held_id], bytes, NotHeldError)

    def _apply(self, *, merge: bool, branch: str | None, check: bool, allow_flagged: bool) -> Call[Applied]:
        switches = {"--merge": merge, "--check": check, "--yes": allow_flagged}
        flags = [*_flags(branch=branch), *(flag for flag, is_set in switches.items() if is_set)]
        return Call(["apply", "--json", *flags, self.id], _answers.applied, ApplyError)

    def _stop(self) -> Call[Report]:
        return Call(["stop", "--json", self.id], _answers.report, HostError)


def _flags(**values: StrPath | None) -> list[str]:
    """With `=`, no value can pass for a flag."""
    return [f"--{name}={os.fspath(value)}" for name, value in values.items() if value is not None]


def _listed(values: Sequence[str], option: str) -> Sequence[str]:
    """A string is a sequence too, and each of its letters would count."""
    if isinstance(values, str):
        raise OptionsError(f"`{option}` is one string", "give a list of strings")
    return values


def _carry(env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The flags that name the guest's variables, and the host's variables that hold their values."""
    flags, carried = [], {}
    for number, (name, value) in enumerate(env.items()):
        carrier = f"DOBERMAN_GUEST_VALUE_{number}"
        flags.append(f"--env-from={carrier}:{name}")
        carried[carrier] = value
    return flags, carried
