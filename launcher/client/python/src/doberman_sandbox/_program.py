"""Finds the `doberman` program."""

import os
from pathlib import Path

from ._errors import NotInstalledError


def find(workspace: Path) -> Path:
    """The first `doberman` on PATH that neither the workspace nor doberman-core has put there."""
    untrusted = _repository_around(workspace.resolve())
    for directory in map(Path, os.get_exec_path()):
        program = directory / "doberman"
        if not directory.is_absolute() or not program.is_file() or not os.access(program, os.X_OK):
            continue
        if _leads_through(program, untrusted) or _is_of_doberman_core(program):
            continue
        return program
    raise NotInstalledError(
        "there is no `doberman` program on PATH, outside the workspace",
        "install doberman, or pass its path as `program`",
    )


def _repository_around(workspace: Path) -> Path:
    """The outermost. One at or above the home directory holds the user's own settings, and does not count."""
    home = Path.home().resolve()
    repositories = (
        directory
        for directory in [*reversed(workspace.parents), workspace]
        if os.path.lexists(directory / ".git") and not home.is_relative_to(directory)
    )
    return next(repositories, workspace)


def _leads_through(program: Path, untrusted: Path) -> bool:
    """A link in the workspace may point out of it, so each step of the path counts."""
    return any(step.resolve().is_relative_to(untrusted) for step in [program, *program.parents])


def _is_of_doberman_core(program: Path) -> bool:
    """That package installs a Python script of the same name."""
    with program.open("rb") as file:
        return b"\nfrom doberman." in file.read(1024)
