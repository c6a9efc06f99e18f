"""Runs in the guest. Each line of stdin names a flood, which stays open while one more request is tried."""

import http.client
import resource
import select
import socket
import ssl
import struct
import sys
import time

DATA, HEADERS, SETTINGS, UNKNOWN = 0, 1, 4, 0xFA
ACK, END_STREAM, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SIZE = 4
FRAME_BYTES = 16384
# One field, and then bytes that each repeat it.
MANY_FIELDS = b"\x40\x01x\x01y" + b"\xbe" * 1500
TLS = ssl.create_default_context()


def connect(host, port=80):
    peer = socket.socket()
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    peer.connect((host, port))
    return TLS.wrap_socket(peer, server_hostname=host) if port == 443 else peer


def push(plans):
    """Sends each (socket, bytes) as far as the gate takes it, and reads nothing. Returns the sockets."""
    unsent, poll = {}, select.poll()
    for peer, data in plans:
        peer.setblocking(False)
        unsent[peer.fileno()] = (peer, memoryview(data))
        poll.register(peer, select.POLLOUT)
    while unsent and (ready := poll.poll(3000)):
        for number, _ in ready:
            peer, data = unsent[number]
            try:
                data = data[peer.send(data[: 1 << 18]) :]
            except (BlockingIOError, ssl.SSLWantWriteError):
                continue
            except OSError:
                data = b""
            unsent[number] = (peer, data)
            if not data:
                poll.unregister(number)
                del unsent[number]
    return [peer for peer, _ in plans]


def flood(count, host, data, port=80):
    return push([(connect(host, port), data) for _ in range(count)])


def head(line, host, *fields):
    return "\r\n".join([f"{line} HTTP/1.1", f"Host: {host}", *fields, "", ""]).encode()


def frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def http2_flood(plans):
    """Sends each (host, frames) once the gate's own settings apply. It grants the gate no window."""
    settings = frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, 0))
    peers = push([(connect(host), b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings) for host, _ in plans])
    for peer in peers:
        arrival = select.poll()
        arrival.register(peer, select.POLLIN)
        arrival.poll()
    return push([(peer, frame(SETTINGS, ACK, 0, b"") + b"".join(frames)) for peer, (_, frames) in zip(peers, plans)])


def request(stream, method, host, path, flags=0, more=b""):
    fields = {":method": method, ":scheme": "http", ":authority": host, ":path": path}
    block = b"".join(bytes([0, len(name), *name.encode(), len(value), *value.encode()]) for name, value in fields.items())
    return frame(HEADERS, END_HEADERS | flags, stream, block + more)


def streams(count):
    return range(1, 2 * count, 2)


def decoders():
    """Compressed uploads that stop short, to a host with no rule and to one with."""
    peers = []
    for host in "denied.test", "api.test":
        for name, coding, missing in ("xz", "identity", 20), ("zstd", "zstd", 2), ("br", "br", 1):
            with open(name, "rb") as file:
                body = file.read()
            start = head("POST /", host, f"Content-Length: {len(body)}", f"Content-Encoding: {coding}")
            peers += flood(120, host, start + body[:-missing])
    return peers


def redaction():
    length = 32 << 20
    return flood(12, "other.test", head("POST /", "other.test", f"Content-Length: {length}") + b" " * (length - 1))


def http1():
    """Downloads that are never read, with and without TLS, and heads that never end."""
    download = head("GET /large", "api.test")
    endless_head = b"GET / HTTP/1.1\r\nX-Long: " + b" " * 60_000
    return flood(200, "api.test", download, 443) + flood(800, "api.test", download) + flood(1200, "api.test", endless_head)


def http2_downloads():
    """Each name gets a connection to its host, with a window of its own."""
    hosts = [f"{number}.wild.test" for number in range(20)]
    return http2_flood([(host, [request(stream, "GET", host, "/large", END_STREAM) for stream in streams(30)]) for host in hosts])


def http2_small_frames():
    """Uploads to a host that grants no window, in frames that each keep a read buffer alive."""
    frames = [request(1, "POST", "silent.test", "/", more=b"\x5f\x10application/grpc")]
    frames += [frame(DATA, 0, 1, b" " * FRAME_BYTES)] * 8
    frames += [frame(DATA, 0, 1, b" "), frame(UNKNOWN, 0, 0, b" " * 8000)] * 4000
    return http2_flood([("silent.test", frames)] * 20)


def http2_heads():
    gets = [request(stream, "GET", "silent.test", "/", END_STREAM, MANY_FIELDS) for stream in streams(250)]
    return http2_flood([("silent.test", gets)] * 20)


def http2_unfinished_heads():
    return http2_flood([("silent.test", [frame(HEADERS, 0, 1, MANY_FIELDS)])] * 2500)


def http2_trailers():
    frames = []
    for stream in streams(250):
        frames += [request(stream, "POST", "silent.test", "/"), frame(HEADERS, END_HEADERS | END_STREAM, stream, MANY_FIELDS)]
    return http2_flood([("silent.test", frames)] * 20)


def websocket():
    """Frames that are never read, and frames that never end."""
    upgrade = head("GET /", "websocket.test", "Connection: Upgrade", "Upgrade: websocket")
    unfinished = struct.pack(">BBQI", 0x82, 0xFF, 1 << 30, 0) + b" " * 130_000
    return flood(1000, "websocket.test", upgrade + unfinished)


def abandoned():
    for _ in range(3200):
        with connect("silent.test") as peer:
            peer.sendall(head("GET /", "silent.test"))
    return []


def is_served():
    client = http.client.HTTPConnection("other.test", timeout=300)
    try:
        client.request("POST", "/", b'"an ordinary model call"')
        return client.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        client.close()


def main():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print("ready")
    for name in sys.stdin:
        peers = globals()[name.strip()]()
        # Long enough for the buffers to fill.
        time.sleep(10)
        served = any(is_served() or time.sleep(1) for _ in range(30))
        print("another request is served" if served else "starved")
        for peer in peers:
            peer.close()


main()
