"""What the calls return. Text in these may be the guest's, so escape it before you show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Result:
    """A command that has ended. Its output may hold secrets, and so is not in the `repr`."""

    status: int
    stdout: bytes = field(repr=False)
    stderr: bytes = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Copied:
    """The files that were written, and in `warnings` what was refused or set aside."""

    files: list[Path]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Change:
    """One changed file. A binary one has no counts of lines. `flag` says why the host may come to run it."""

    action: Literal["add", "delete", "rename", "modify"]
    path: str
    renamed_from: str | None
    added: int | None
    removed: int | None
    flag: str | None


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What `apply` would change, and in `warnings` what the guest had and the patch lacks."""

    files: list[Change]
    has_commits: bool
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Applied:
    """What `apply` did. It changes either `files` or `branches`."""

    is_applied: bool
    files: list[Change]
    branches: list[str]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Held:
    """A request that waits for an answer.

    `after` names the secret that was read before it. `covers` says what an answer covers, unless that is the
    host, port and method.
    """

    id: str
    host: str
    port: int
    method: str
    path: str | None
    reason: str
    after: str | None
    covers: str | None
    program: str | None
    attempts: int


@dataclass(frozen=True, kw_only=True)
class Event:
    """One line of the session's log. The manual's page on the log lists each `kind` with its `fields`."""

    seq: int
    time: str
    kind: str
    fields: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Destination:
    """How many requests to one host and port ended in each verdict."""

    host: str
    port: int
    passed: int
    held: int
    blocked: int


@dataclass(frozen=True, kw_only=True)
class Report:
    """How a session went. `output` holds its artifacts, `changes.patch` and `receipt.json`."""

    status: int
    secrets_read: list[str]
    destinations: list[Destination]
    setup_layer: str | None
    log: Path
    output: Path
    warnings: list[str]
