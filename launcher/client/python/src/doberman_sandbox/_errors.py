"""What can go wrong. A program acts on an error's class; its text is for people."""

import re

# As in doberman's own messages: control characters, and those that break or reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class DobermanError(Exception):
    """What failed, in doberman's words, and in `hint` what a person could do about it."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        text = f"{self.message}\nhint: {self.hint}" if self.hint else self.message
        # It may quote the workspace, and a traceback puts it on a terminal.
        return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class NotInstalledError(DobermanError):
    """The `doberman` program could not be found or started."""


class OptionsError(DobermanError):
    """The profile or another option is wrong."""


class PathError(DobermanError):
    """The workspace, or the place for the results, cannot be used."""


class ImageError(DobermanError):
    """The image or the kernel cannot be had."""


class VmError(DobermanError):
    """No VM came up."""


class CredentialError(DobermanError):
    """A credential could not be minted."""


class SetupError(DobermanError):
    """The set-up failed, or a step that the image needed first."""


class NotRunningError(DobermanError):
    """The session has ended, or was never started."""


class CommandError(DobermanError):
    """A command could not be started in the guest. One that ran and failed raises nothing."""


class CommandTimeoutError(DobermanError):
    """A command ran past its `timeout`, and was ended. `stdout` and `stderr` have its output until then."""

    stdout = b""
    stderr = b""


class NotHeldError(DobermanError):
    """No request is held under that id: it was answered, or another secret has been read since."""


class ExportError(DobermanError):
    """Files or changes could not be brought out."""


class ApplyError(DobermanError):
    """The changes were not applied, and your files are as they were."""


class CleanupError(DobermanError):
    """The session ended, but left something behind."""


class HostError(DobermanError):
    """Anything else that this machine refused."""


# The kinds that `doberman start` reports.
OF_KIND: dict[str, type[DobermanError]] = {
    "options": OptionsError,
    "path": PathError,
    "image": ImageError,
    "vm": VmError,
    "credential": CredentialError,
    "setup": SetupError,
}


def timed_out(stdout: bytes, stderr: bytes) -> CommandTimeoutError:
    error = CommandTimeoutError("the command ran past its timeout, and was ended", "give it a longer `timeout`")
    error.stdout, error.stderr = stdout, stderr
    return error
