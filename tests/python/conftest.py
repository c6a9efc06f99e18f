"""A user with settings and state of their own. Only the store is shared, so that images are built once."""

import http.server
import json
import secrets
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest


@dataclass
class User:
    root: Path

    @property
    def repo(self) -> Path:
        return self.root / "repo"

    def write(self, name: str, content: str) -> None:
        (self.repo / name).parent.mkdir(parents=True, exist_ok=True)
        (self.repo / name).write_bytes(content.encode())

    def secret(self, name: str = "API_TOKEN") -> str:
        """Puts a synthetic secret into `.env`."""
        value = "q7Z" + secrets.token_urlsafe(48).replace("-", "").replace("_", "")[:37]
        self.write(".env", f"MODE=old\n{name}={value}\n")
        return value

    def profile(self, body: str) -> str:
        path = self.root / "profile.toml"
        path.write_text(f'version = 1\nextends = "test"\n{body}')
        return str(path)

    def git(self, *arguments: str) -> str:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.repo, text=True)

    def commit_all(self) -> None:
        self.git("init", "--quiet")
        self.git("add", ".")
        self.git("commit", "--quiet", "--message", "start")

    def doberman(self, *arguments: str) -> str:
        return subprocess.check_output(["doberman", *arguments], cwd=self.repo, text=True, stdin=subprocess.DEVNULL)

    def events(self, kind: str) -> list[dict[str, Any]]:
        """The latest session's events of one kind."""
        events = map(json.loads, self.doberman("log", "--json").splitlines())
        return [event for event in events if event["event"] == kind]

    def live_sessions(self) -> list[Path]:
        return list(self.root.glob("state/doberman/run/*"))


def eventually(holds: Callable[[], object]) -> None:
    """Waits for a state that no event announces. The deadline only turns a hang into a failure."""
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def user(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[User]:
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    user = User(tmp_path)
    user.repo.mkdir()
    yield user
    eventually(lambda: not user.live_sessions())


@pytest.fixture
def rule_for_a_server() -> Iterator[str]:
    """A profile's rule for `http://api.test`, which is a server on the loopback that says `hello`."""

    class Greeter(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"hello")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f'[[allow]]\nhost = "api.test"\nport = 80\naddress = "127.0.0.1:{server.server_port}"\n'
        server.shutdown()


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"
