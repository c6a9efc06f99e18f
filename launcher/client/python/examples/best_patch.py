"""Tries several commands on one task, each in a session of its own, and keeps the best patch as a branch.

    python best_patch.py ./repo --test 'make check' --branch best 'agent-one fix.md' 'agent-two fix.md'

All sessions share one set-up layer, so dependencies are installed once. The best patch is the smallest with which the
test passes. The test runs where the command ran, so read the branch before you trust it.
"""

import argparse
import asyncio
import sys
from dataclasses import dataclass

from doberman_sandbox import AsyncSession, DobermanError


@dataclass
class Attempt:
    command: str
    session: AsyncSession
    layer: str | None
    has_passed: bool
    changed_lines: int


async def attempt(options: argparse.Namespace, command: str) -> Attempt:
    session = AsyncSession(options.repository, profile=options.profile)
    async with session:
        await session.exec(command)
        test = await session.exec(options.test)
        report = await session.stop()
    changes = await session.changes()
    lines = sum((file.added or 0) + (file.removed or 0) for file in changes.files)
    return Attempt(command, session, report.setup_layer, test.status == 0, lines)


async def keep_best(options: argparse.Namespace) -> int:
    attempts = await asyncio.gather(*(attempt(options, command) for command in options.commands))
    for one in attempts:
        verdict = "passed" if one.has_passed else "failed"
        print(f"{verdict} with {one.changed_lines} changed lines, on the layer {one.layer}: {one.command}")

    passed = [one for one in attempts if one.has_passed]
    if not passed:
        print("no attempt passed the test")
        return 1
    best = min(passed, key=lambda one: one.changed_lines)
    applied = await best.session.apply(branch=options.branch)
    print(f"kept on {options.branch}: {best.command}" if applied.is_applied else "the test passes with no change")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repository")
    parser.add_argument("commands", nargs="+", metavar="command", help="a shell line that tries the task")
    parser.add_argument("--test", required=True, help="a shell line that succeeds when the task is done")
    parser.add_argument("--branch", required=True, help="the new branch for the best patch")
    parser.add_argument("--profile", default="dev")
    try:
        return asyncio.run(keep_best(parser.parse_args()))
    except DobermanError as error:
        print(f"error: {error}", file=sys.stderr)
        return 125


if __name__ == "__main__":
    sys.exit(main())
