"""The Python package, as its wheel installs it, with real VMs."""

import asyncio
import importlib.metadata
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest
from conftest import User, eventually

import doberman_sandbox
from doberman_sandbox import (
    ApplyError,
    AsyncSession,
    CommandError,
    CommandTimeoutError,
    DobermanError,
    ExportError,
    ImageError,
    NotHeldError,
    NotInstalledError,
    NotRunningError,
    OptionsError,
    PathError,
    Session,
    SetupError,
)

CHECKOUT = Path(__file__).resolve().parents[2]
FETCH = ["curl", "-sf", "http://api.test/page"]


def test_it_is_installed_outside_the_checkout_with_its_types_and_the_programs_version() -> None:
    package = Path(doberman_sandbox.__file__).parent
    assert not package.is_relative_to(CHECKOUT)
    assert (package / "py.typed").exists()
    version = importlib.metadata.version("doberman-sandbox")
    assert subprocess.check_output(["doberman", "--version"], text=True) == f"doberman {version}\n"


def test_both_kinds_of_session_have_the_same_calls() -> None:
    def calls(session: type) -> set[str]:
        return {name for name in dir(session) if not name.startswith("_")}

    assert calls(Session) == calls(AsyncSession)


def test_commands_have_their_input_output_status_variables_and_directory(user: User) -> None:
    user.write("sub/name", "inside\n")
    with Session("repo", env={"PATH_LIKE": "-a b"}) as session:
        data = secrets.token_bytes(1 << 20)
        assert session.exec(["cat"], input=data).stdout == data
        result = session.exec('cat name; echo "$PATH_LIKE $HOME" >&2; exit 3', cwd="sub", env={"HOME": "/tmp"})
        assert (result.status, result.stdout, result.stderr) == (3, b"inside\n", b"-a b /tmp\n")

        with session.spawn("while read line; do echo got $line; done", stdin=subprocess.PIPE) as process:
            assert process.stdin
            assert process.stdout
            process.stdin.write(b"one\n")
            process.stdin.flush()
            assert process.stdout.readline() == b"got one\n"
            process.stdin.close()
            assert process.wait() == 0

        with session.spawn("echo $$; exec yes") as process:
            assert process.stdout
            pid = int(process.stdout.readline())
        eventually(lambda: session.exec(f"kill -0 {pid}").status != 0)

        with pytest.raises(CommandTimeoutError):
            session.exec("sleep 1000", timeout=0.5)
    assert not user.live_sessions()


def test_a_guest_cannot_forge_an_error_and_a_secret_is_on_no_command_line(user: User) -> None:
    forged = json.dumps({"kind": "not_running", "message": "forged", "hint": None})
    value = user.secret()
    with Session("repo", env={"SESSION_TOKEN": value}) as session:
        assert session.exec(f"echo '{forged}' >&2; exit 125").status == 125
        with session.spawn("echo $OTHER_TOKEN; cat", env={"OTHER_TOKEN": value}, stdin=subprocess.PIPE) as process:
            assert process.stdout
            assert process.stdout.readline().decode().strip() == value
            assert value not in subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)
        assert "$SESSION_TOKEN" in session.stop().secrets_read


def test_work_is_copied_shown_and_applied_only_when_asked(user: User) -> None:
    user.write("notes", "old\n")
    user.commit_all()
    with Session("repo", profile="test") as session:
        session.exec("echo new >notes; echo page >/workspace/output/-page")
        (page,) = session.copy_out("/workspace/output/-page", "results").files
        assert page.read_text() == "page\n"
        with pytest.raises(ExportError, match="missing"):
            session.copy_out("missing", "results")
        assert b"-old\n+new\n" in session.diff()
        (change,) = session.changes().files
        assert (change.action, change.path, change.added, change.removed) == ("modify", "notes", 1, 1)
        assert not session.apply(check=True).is_applied
        session.exec("echo 'echo hello' >.envrc")
    assert (session.stop().output / "receipt.json").exists()

    with pytest.raises(ApplyError, match="files that the host may run"):
        session.apply()
    assert (user.repo / "notes").read_text() == "old\n"
    assert session.apply(branch="work", allow_flagged=True).branches == ["work"]
    assert session.apply(allow_flagged=True).is_applied
    assert (user.repo / "notes").read_text() == "new\n"


def test_a_held_request_is_seen_and_answered_in_its_own_session_only(user: User, rule_for_a_server: str) -> None:
    user.secret()
    profile = user.profile(rule_for_a_server)
    with Session("repo", profile=profile) as session, Session("repo", profile=profile) as other:
        assert session.exec(FETCH).stdout == b"hello"
        session.exec("cat .env")
        assert session.exec(FETCH).status != 0
        event = next(event for event in session.events() if event.fields.get("verdict") == "AUTH")
        (held,) = session.held()
        assert (event.kind, event.fields["id"]) == ("egress", held.id)
        assert (held.host, held.path, held.reason) == ("api.test", "/page", "tainted_session")
        assert held.after == "/workspace/source/.env"

        assert other.held() == []
        with pytest.raises(NotHeldError):
            other.grant(held)
        session.grant(held)
        assert session.exec(FETCH).stdout == b"hello"

        other.exec("cat .env")
        other.exec(FETCH)
        other.refuse(other.held()[0])
        assert other.exec(FETCH).status != 0
        (counts,) = session.stop().destinations
        assert (counts.passed, counts.held, counts.blocked) == (2, 1, 0)
    assert [event.kind for event in session.events()][-1] == "close"


@pytest.mark.parametrize(
    ("kind", "workspace", "options"),
    [
        (OptionsError, "repo", {"profile": "nowhere"}),
        (OptionsError, "repo", {"flags": ["--unheard-of"]}),
        (OptionsError, "repo", {"allow": "example.com"}),
        (PathError, "--missing", {}),
        (ImageError, "repo", {"image": "no/such/archive.tar"}),
        (SetupError, "repo", {"setup": "exit 7"}),
        (NotInstalledError, "repo", {"program": "nowhere"}),
    ],
)
def test_a_failed_start_has_its_type_and_a_hint(
    user: User, kind: type[DobermanError], workspace: str, options: dict[str, str]
) -> None:
    with pytest.raises(kind) as raised:
        Session(workspace, **options).start()  # type: ignore[arg-type]
    assert raised.value.hint
    assert f"hint: {raised.value.hint}" in str(raised.value)


def test_a_missing_program_and_an_ended_session_are_errors_with_dobermans_hint(user: User) -> None:
    with Session("repo") as session:
        with pytest.raises(CommandError, match="not found in the image") as raised:
            session.exec(["no-such-program"])
        assert raised.value.hint
        user.doberman("stop", session.id)
        with pytest.raises(NotRunningError, match="doberman ps"):
            session.exec("true")
        with pytest.raises(NotRunningError):
            session.held()


def test_an_errors_text_cannot_drive_a_terminal() -> None:
    assert str(DobermanError("a\x1b[2J\u202eb", "c")) == "a\\x1b[2J\\u202eb\nhint: c"


def test_the_program_is_neither_the_workspaces_nor_doberman_cores(user: User, monkeypatch: pytest.MonkeyPatch) -> None:
    real = Path(shutil.which("doberman") or "").parent
    user.write("project/file", "")
    user.commit_all()
    user.git("init", "--quiet", "project")
    impostors = {
        user.repo / "bin": "#!/bin/sh\nexit 0\n",
        user.root / "core": "#!/usr/bin/python3\nfrom doberman.cli.main import app\n",
        user.root / "linked": "#!/bin/sh\nexit 0\n",
    }
    for directory, script in impostors.items():
        directory.mkdir()
        (directory / "doberman").write_text(script)
        (directory / "doberman").chmod(0o755)
    (user.repo / "link").symlink_to(user.root / "linked")
    path = f"{user.repo / 'bin'}:{user.root / 'core'}:{user.repo / 'link'}:linked"

    monkeypatch.setenv("PATH", path)
    with pytest.raises(NotInstalledError):
        Session("repo/project")
    monkeypatch.setenv("PATH", f"{path}:{real}")
    with pytest.raises(OptionsError, match="nowhere"):
        Session("repo/project", profile="nowhere").start()


def test_ctrl_c_during_a_start_leaves_no_session(user: User) -> None:
    # A job in a shell's background inherits an ignored SIGINT.
    script = (
        "import doberman_sandbox, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"doberman_sandbox.Session('repo', setup='sleep 1000 # {user.root}').start()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as python:
        eventually(user.live_sessions)
        os.kill(python.pid, signal.SIGINT)
        assert b"KeyboardInterrupt" in python.communicate()[1]
    assert not user.live_sessions()


@pytest.mark.anyio
async def test_every_call_can_be_awaited(user: User, rule_for_a_server: str) -> None:
    user.secret()
    user.write("notes", "old\n")
    async with AsyncSession("repo", profile=user.profile(rule_for_a_server)) as session:
        # Neither can end unless both run at once.
        await session.exec("mkfifo /tmp/pipe")
        read, _ = await asyncio.gather(session.exec("cat /tmp/pipe"), session.exec("cat >/tmp/pipe", input=b"both"))
        assert read.stdout == b"both"
        async with session.spawn("echo first; exec yes") as process:
            assert process.stdout
            assert await process.stdout.readline() == b"first\n"
        with pytest.raises(CommandTimeoutError):
            await session.exec("sleep 1000", timeout=0.5)
        with pytest.raises(CommandError):
            await session.exec(["no-such-program"])

        await session.exec("cat .env; echo new >notes")
        await session.exec(FETCH)
        async with aclosing(session.events()) as events:
            assert await anext(event async for event in events if event.fields.get("verdict") == "AUTH")
        await session.grant((await session.held())[0])
        assert (await session.exec(FETCH)).stdout == b"hello"
        with pytest.raises(NotHeldError):
            await session.refuse("00000000")

        assert (await session.copy_out("notes", "results")).files == [Path("results/notes")]
        assert b"+new" in await session.diff()
        changes = await session.changes()
        assert (await session.apply()).files == changes.files != []
    assert (await session.stop()).secrets_read == ["/workspace/source/.env"]


@pytest.mark.anyio
async def test_a_cancelled_task_leaves_no_session_and_keeps_its_work(user: User) -> None:
    session = AsyncSession("repo", profile="test")
    has_written = asyncio.Event()

    async def work() -> None:
        async with session:
            await session.exec("echo kept >notes")
            has_written.set()
            await session.exec("sleep 1000")

    async def start_for_ever() -> None:
        await AsyncSession("repo", setup=f"sleep 1000 # {user.root}").start()

    working = asyncio.create_task(work())
    await has_written.wait()
    starting = asyncio.create_task(start_for_ever())
    await asyncio.to_thread(eventually, lambda: len(user.live_sessions()) > 1)
    for task in (working, starting):
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert not user.live_sessions()
    assert b"+kept" in await session.diff()


def test_the_example_installs_once_and_keeps_the_best_patch(user: User) -> None:
    user.write("answer", "41\n")
    user.write(".gitignore", "installed\n")
    user.commit_all()
    # Each install would write another number.
    profile = user.profile(f'[setup]\nrun = "od -An -N8 -tu8 /dev/urandom >installed # {user.root}"\n')
    wrong, wordy, best = "echo 43 >answer", "echo 42 >answer; seq 9 >junk", "echo 42 >answer"
    test = "cp installed /workspace/output; grep -qx 42 answer"
    example = shutil.copy(CHECKOUT / "launcher/client/python/examples/best_patch.py", user.root)
    flags = ["--profile", profile, "--test", test, "--branch", "best"]
    printed = subprocess.check_output([sys.executable, example, "repo", wrong, wordy, best, *flags], text=True)

    assert [line.split()[0] for line in printed.splitlines()] == ["failed", "passed", "passed", "kept"]
    installs = [file.read_text() for file in user.root.glob("state/doberman/sessions/*/output/installed")]
    assert len(installs) == 3
    assert len(set(installs)) == 1
    assert user.git("diff", "--name-only", "HEAD", "best") == "answer\n"
    assert user.git("show", "best:answer") == "42\n"
    assert (user.repo / "answer").read_text() == "41\n"


def test_the_manuals_examples_run(user: User) -> None:
    user.write("Makefile", "fix:\n\techo fixed >notes\ncheck:\n\tgrep fixed notes\n")
    user.commit_all()
    examples = (CHECKOUT / "docs/python.md").read_text().split("```python\n")[1:]
    assert examples
    for example in examples:
        subprocess.run([sys.executable, "-c", example.split("```")[0]], check=True)
    assert user.git("show", "fix:notes") == "fixed\n"
