"""Reads the JSON that the `doberman` program prints."""

import json
from pathlib import Path
from typing import Any

from ._errors import CleanupError, ExportError
from ._types import Applied, Change, Changes, Copied, Destination, Event, Held, Report


def session_id(text: bytes) -> str:
    return str(json.loads(text)["session"])


def copied(text: bytes, directory: Path) -> Copied:
    answer = json.loads(text)
    return Copied(files=[directory / name for name in answer["files"]], warnings=answer["warnings"])


def changes(text: bytes) -> Changes:
    answer = json.loads(text)
    return Changes(
        files=[_change(file) for file in answer["files"]],
        has_commits=answer["commits"] is not None,
        warnings=answer["warnings"],
    )


def applied(text: bytes) -> Applied:
    answer = json.loads(text)
    return Applied(
        is_applied=answer["applied"],
        files=[_change(file) for file in answer.get("files", [])],
        branches=[branch["name"] for branch in answer.get("branches", [])],
        warnings=answer["warnings"],
    )


def _change(file: dict[str, Any]) -> Change:
    return Change(
        action=file["action"],
        path=file["path"],
        renamed_from=file["from"],
        added=file["added"],
        removed=file["removed"],
        flag=file["flag"],
    )


def held(text: bytes) -> list[Held]:
    return [_held(request) for request in json.loads(text)]


def _held(request: dict[str, Any]) -> Held:
    return Held(
        id=request["id"],
        host=request["host"],
        port=request["port"],
        method=request["method"],
        path=request.get("path"),
        reason=request["reason"],
        after=request.get("source"),
        covers=request.get("covers"),
        program=request.get("program"),
        attempts=request["attempts"],
    )


def event(line: bytes) -> Event:
    fields = json.loads(line)
    return Event(seq=fields.pop("seq"), time=fields.pop("time"), kind=fields.pop("event"), fields=fields)


def report(text: bytes) -> Report:
    outcome = json.loads(text)
    if outcome["errors"]:
        failure = outcome["errors"][-1]
        error = CleanupError if outcome["cleanup_errors"] else ExportError
        raise error(failure["message"], failure["hint"])
    return Report(
        status=outcome["status"],
        secrets_read=outcome["secrets_read"],
        destinations=[_destination(counts) for counts in outcome["destinations"]],
        setup_layer=outcome["setup"] and outcome["setup"]["layer"],
        log=Path(outcome["log"]),
        output=Path(outcome["output"]),
        warnings=outcome["warnings"],
    )


def _destination(counts: dict[str, Any]) -> Destination:
    return Destination(
        host=counts["host"],
        port=counts["port"],
        passed=counts["pass"],
        held=counts["auth"],
        blocked=counts["block"],
    )
