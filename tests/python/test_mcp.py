"""`doberman mcp`, driven by the official Python client, with real VMs."""

import asyncio
import json
import os
import re
import signal
import subprocess
from dataclasses import dataclass
from typing import Literal

import pytest
from conftest import User, eventually
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import TextContent

pytestmark = pytest.mark.anyio

LIMIT = 32 << 10


@dataclass
class Reply:
    text: str
    is_error: bool


def connect(*flags: str, mode: Literal["auto", "legacy"] = "auto") -> Client:
    server = StdioServerParameters(command="doberman", args=["mcp", *flags, "repo"], env=dict(os.environ))
    return Client(server, mode=mode)


async def call(client: Client, tool: str, **arguments: object) -> Reply:
    result = await client.call_tool(tool, arguments)
    (content,) = result.content
    assert isinstance(content, TextContent)
    assert len(content.text.encode()) <= LIMIT
    return Reply(content.text, result.is_error)


async def succeeds(client: Client, tool: str, **arguments: object) -> str:
    reply = await call(client, tool, **arguments)
    assert not reply.is_error, reply.text
    return reply.text


async def fails(client: Client, tool: str, **arguments: object) -> str:
    reply = await call(client, tool, **arguments)
    assert reply.is_error, reply.text
    return reply.text


async def wait_in_guest(client: Client, condition: str) -> None:
    await succeeds(client, "run", command=f"until {condition}; do sleep 0.1; done", timeout_seconds=120)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_agent_works_on_a_copy_and_its_work_outlasts_it(user: User, mode: Literal["auto", "legacy"]) -> None:
    user.write("notes", "\ufeffone\r\ntwo\r\n")
    async with connect("--profile", "test", mode=mode) as client:
        assert await succeeds(client, "read_file", path="notes") == "\ufeffone\r\ntwo\r\n"
        await succeeds(client, "edit_file", path="notes", old_text="one\ntwo", new_text="one\n2")
        await succeeds(client, "write_file", path="-new dir/$(it's)", content="é\n")
        ran = await fails(client, "run", command="[[ -d . ]] && cat ./-new*/*; echo why >&2; exit 3")
        assert ran == "é\n[stderr]\nwhy\n[exit status 3]"
        diff = await succeeds(client, "diff")
        assert "modify notes +1 -1" in diff
        assert "-two\r\n+2\r\n" in diff
        assert os.listdir(user.repo) == ["notes"]
    eventually(lambda: not user.live_sessions())
    user.doberman("apply")
    assert (user.repo / "notes").read_bytes() == "\ufeffone\r\n2\r\n".encode()
    assert (user.repo / "-new dir/$(it's)").read_text() == "é\n"


async def test_the_diff_takes_up_from_what_the_user_has_applied(user: User) -> None:
    user.write("old", "one\n")
    async with connect("--profile", "test") as client:
        await succeeds(client, "run", command="echo two >old; echo two >new")
        user.doberman("apply")
        assert await succeeds(client, "diff") == "There is no change to apply.\n"
        await succeeds(client, "run", command="echo three >old; echo three >new")
        assert (await succeeds(client, "diff")).count("-two\n+three\n") == 2


async def test_no_tool_approves_widens_or_applies(user: User, rule_for_a_server: str) -> None:
    user.secret()
    async with connect("--profile", user.profile(rule_for_a_server)) as client:
        tools = (await client.list_tools()).tools
        assert {tool.name: sorted(tool.input_schema["properties"]) for tool in tools} == {
            "run": ["command", "timeout_seconds"],
            "read_file": ["from_line", "path"],
            "write_file": ["content", "path"],
            "edit_file": ["new_text", "old_text", "path"],
            "diff": ["from_line"],
        }
        with pytest.raises(MCPError):
            await client.call_tool("approve", {})
        assert "unknown field `profile`" in await fails(client, "run", command="true", profile="dev")
        assert "no such file" in await fails(client, "read_file", path=str(user.root / "profile.toml"))

        fetch = "curl -sf http://api.test/"
        assert "hello" in await succeeds(client, "run", command=fetch)
        assert "other.test:80/ was blocked (not_in_profile)" in await fails(client, "run", command="curl -f other.test")
        await succeeds(client, "read_file", path=".env")
        assert "was held (tainted_session)" in await fails(client, "run", command=fetch)
        (held,) = json.loads(user.doberman("approve", "--json"))
        user.doberman("approve", held["id"])
        assert "hello" in await succeeds(client, "run", command=fetch)


async def test_no_result_holds_a_secret(user: User) -> None:
    value = user.secret()
    async with connect("--profile", "test") as client:
        marker = "[doberman:redacted API_TOKEN]"
        assert await succeeds(client, "read_file", path=".env") == f"MODE=old\nAPI_TOKEN={marker}\n"
        for command in [
            "cat .env",
            "cat .env >&2",
            "base64 .env",
            "gzip <.env | base64",
            "iconv -t UTF-16 .env",
            "grep --color=always '[0-9a-m]' .env",
            # The value lies across the place where a long result is cut.
            f"head -c {LIMIT // 2 - 300} /dev/zero | tr '\\0' ' '; cat .env; seq 100000",
        ]:
            text = await succeeds(client, "run", command=command)
            assert "[doberman:redacted" in text, command
            assert value[:10] not in text, command

        # Errors and file names are the guest's text too.
        assert value not in await fails(client, "read_file", path=f"missing-{value}")
        await succeeds(client, "run", command='. ./.env; touch "$API_TOKEN"; cp .env copy')
        assert value not in await succeeds(client, "diff")

        assert "redaction marker" in await fails(client, "write_file", path=".env", content=f"API_TOKEN={marker}")
        assert "redaction marker" in await fails(client, "edit_file", path=".env", old_text="old", new_text=marker)
        await succeeds(client, "edit_file", path=".env", old_text="old", new_text="new")
        await succeeds(client, "run", command="sed s/old/new/ copy | cmp - .env")
    results = user.events("tool_result")
    assert (results[0]["tool"], results[0]["reason"]) == ("read_file", "redacted")
    assert value not in user.doberman("log", "--json")


async def test_pieces_of_a_secret_add_up_across_calls(user: User) -> None:
    value = user.secret()
    async with connect("--profile", "test") as client:
        starts = range(0, len(value), 8)
        replies = [await call(client, "run", command=f". ./.env; echo ${{API_TOKEN:{start}:8}}") for start in starts]
    assert not all(value[start : start + 8] in reply.text for start, reply in zip(starts, replies, strict=True))
    assert {result["reason"] for result in user.events("tool_result")} & {"redacted", "secret_egress"}


async def test_stand_ins_are_shown_so_that_their_file_can_be_edited(user: User) -> None:
    user.write(".gitignore", ".env\n")
    user.commit_all()
    value = user.secret()
    async with connect("--profile", user.profile('[secrets]\non_read = "stand_in"\n')) as client:
        text = await succeeds(client, "read_file", path=".env")
        assert re.fullmatch(r"MODE=old\nAPI_TOKEN=\w{40}\n", text)
        assert value not in text
        await succeeds(client, "write_file", path=".env", content=text.replace("old", "new", 1))
        assert value not in await succeeds(client, "diff")
    assert user.events("taint") == []
    user.doberman("apply", "--yes")
    assert (user.repo / ".env").read_text() == f"MODE=new\nAPI_TOKEN={value}\n"


async def test_results_are_short_and_stay_text(user: User) -> None:
    async with connect("--profile", "test") as client:
        flood = await succeeds(client, "run", command="seq 500000 | tee numbers")
        assert flood.startswith("1\n2\n")
        assert flood.endswith("500000\n[exit status 0]")
        first = await succeeds(client, "read_file", path="numbers")
        (next_line,) = re.findall(r"of 500000; from_line=(\d+) goes on", first)
        second = await succeeds(client, "read_file", path="numbers", from_line=int(next_line))
        assert second.startswith(f"{next_line}\n")

        await succeeds(client, "run", command=r"printf 'a\033]0;b\007c\n' >escapes; head -c 9M /dev/zero >/tmp/large")
        assert await succeeds(client, "run", command="cat escapes") == "ac\n[exit status 0]"
        assert "a\\u{1b}]0;b\\u{7}c" in await succeeds(client, "read_file", path="escapes")
        assert "\x1b" not in await succeeds(client, "diff")
        assert "larger than 8 MiB" in await fails(client, "read_file", path="/tmp/large")
        assert "not text" in await fails(client, "read_file", path="/bin/true")
        assert "no regular file" in await fails(client, "read_file", path="/dev/zero")
        assert "longer than 100 KiB" in await fails(client, "run", command=" " * (200 << 10))
        assert "hint:" in await fails(client, "run", command="a\0b")


async def test_calls_run_side_by_side_and_end_at_a_timeout_or_a_cancellation(user: User) -> None:
    user.write("words", "a b c d\n")
    async with connect("--profile", "test") as client:
        edits = (succeeds(client, "edit_file", path="words", old_text=word, new_text=word.upper()) for word in "abcd")
        await asyncio.gather(*edits)
        assert await succeeds(client, "read_file", path="words") == "A B C D\n"

        assert "killed at its timeout" in await fails(client, "run", command="sleep 1000", timeout_seconds=1)
        running = asyncio.create_task(call(client, "run", command="echo $$ >/tmp/pid; sleep 1000"))
        await wait_in_guest(client, "test -s /tmp/pid")
        running.cancel()
        await wait_in_guest(client, "! kill -0 $(cat /tmp/pid)")


@pytest.mark.parametrize("on_read", ["taint", "deny", "mask"])
async def test_the_diff_shows_nothing_of_a_file_that_the_guest_may_not_read(user: User, on_read: str) -> None:
    plan = "the launch is on tuesday"
    for name in ["removed", "moved", "replaced"]:
        user.write(f"private/{name}", f"notes\n{plan}\n")
    async with connect("--profile", user.profile(f'[secrets]\non_read = "{on_read}"\npaths = ["private"]')) as client:
        await call(client, "run", command="cd private; rm removed replaced; mv moved ../moved; echo new >replaced")
        diff = await succeeds(client, "diff")
        assert "private/removed" in diff
        assert plan not in diff


async def test_an_edit_that_fills_the_disk_leaves_its_file_whole(user: User) -> None:
    async with connect("--profile", user.profile('[limits]\ntmp = "1MiB"')) as client:
        await succeeds(client, "write_file", path="/tmp/notes", content="one\ntwo\n")
        assert "No space" in await fails(
            client, "edit_file", path="/tmp/notes", old_text="one", new_text="x" * (2 << 20)
        )
        assert await succeeds(client, "read_file", path="/tmp/notes") == "one\ntwo\n"


async def test_a_read_only_workspace_takes_no_write(user: User) -> None:
    async with connect("--profile", "review") as client:
        assert "Read-only" in await fails(client, "write_file", path="notes", content="new")


async def test_the_model_is_told_of_a_session_that_has_ended_or_never_began(user: User) -> None:
    async with connect("--profile", "test") as client:
        await succeeds(client, "write_file", path="notes", content="kept\n")
        (session,) = user.live_sessions()
        user.doberman("stop", session.name)
        assert f"`doberman apply {session.name}`" in await fails(client, "run", command="true")
    async with connect("--profile", "test", "--setup", "exit 7") as client:
        assert "set-up" in await fails(client, "run", command="true")


def start_bare(*flags: str) -> subprocess.Popen[bytes]:
    """A server whose client is the test itself, and has asked it to write a file."""
    server = subprocess.Popen(["doberman", "mcp", *flags, "repo"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert server.stdin
    assert server.stdout
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    for message in [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "run", "arguments": {"command": "echo kept >notes"}}},
    ]:
        server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    server.stdin.flush()
    assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "doberman"
    return server


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_the_session_ends_with_its_client_however_that_goes(user: User, ending: signal.Signals | None) -> None:
    with start_bare("--profile", "test") as server:
        assert server.stdout
        assert not json.loads(server.stdout.readline())["result"]["isError"]
        eventually(lambda: "+kept" in user.doberman("diff"))
        if ending:
            server.send_signal(ending)
            server.wait()
    assert server.returncode == {None: 0, signal.SIGTERM: 143, signal.SIGKILL: -9}[ending]
    eventually(lambda: not user.live_sessions())
    assert "+kept" in user.doberman("diff")


def test_a_client_is_greeted_during_a_long_start_and_ends_it_by_leaving(user: User) -> None:
    with start_bare("--profile", "test", "--setup", f"sleep 1000 # {user.root}"):
        eventually(user.live_sessions)
    assert not user.live_sessions()


def test_bad_options_are_refused_before_any_client(user: User) -> None:
    for arguments in [["missing"], ["--profile", "nowhere", "repo"]]:
        ran = subprocess.run(["doberman", "mcp", *arguments], input=b"", capture_output=True, check=False)
        assert (ran.returncode, ran.stdout) == (125, b"")
        assert b"hint:" in ran.stderr
