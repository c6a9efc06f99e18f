"""Run untrusted code in doberman's microVMs.

Each call runs the `doberman` program, which must be installed. Start at `Session` or `AsyncSession`.
"""

from ._asynchronous import AsyncProcess, AsyncSession
from ._blocking import Process, Session
from ._errors import (
    ApplyError,
    CleanupError,
    CommandError,
    CommandTimeoutError,
    CredentialError,
    DobermanError,
    ExportError,
    HostError,
    ImageError,
    NotHeldError,
    NotInstalledError,
    NotRunningError,
    OptionsError,
    PathError,
    SetupError,
    VmError,
)
from ._types import Applied, Change, Changes, Copied, Destination, Event, Held, Report, Result

__all__ = [
    "Applied",
    "ApplyError",
    "AsyncProcess",
    "AsyncSession",
    "Change",
    "Changes",
    "CleanupError",
    "CommandError",
    "CommandTimeoutError",
    "Copied",
    "CredentialError",
    "Destination",
    "DobermanError",
    "Event",
    "ExportError",
    "Held",
    "HostError",
    "ImageError",
    "NotHeldError",
    "NotInstalledError",
    "NotRunningError",
    "OptionsError",
    "PathError",
    "Process",
    "Report",
    "Result",
    "Session",
    "SetupError",
    "VmError",
]
