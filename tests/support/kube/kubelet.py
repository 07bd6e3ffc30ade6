"""The one thing that the API server asks of a kubelet here: containers' logs."""

import contextlib
import ssl
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Log:
    lines: list = field(default_factory=list)  # each with its time in nanoseconds
    ended: bool = False


class Unended(str):
    """A last line that has no newline."""


class Kubelet:
    def __init__(self, certificate, key):
        self.logs = {}  # by pod and container, one for each life
        self.changed = threading.Condition()
        self.following = Counter()  # streams, by pod and container
        self._cuts = 0
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        kubelet = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                with contextlib.suppress(OSError):
                    kubelet._serve(self)

            def log_message(self, *_):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *_):
                """Readers hang up all the time."""

        self._server = Listener(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.cut()
        self._server.shutdown()
        self._server.server_close()

    def begin(self, pod, container):
        with self.changed:
            self.logs.setdefault((pod, container), []).append(Log())

    def write(self, pod, container, lines, at=None):
        """All at one instant, which is the hardest case for a reader who comes back."""
        with self.changed:
            stamp = time.time_ns() if at is None else int(at * 1e9)
            self.logs[pod, container][-1].lines += [(stamp, line) for line in lines]
            self.changed.notify_all()

    def end(self, pod, container):
        with self.changed:
            for log in self.logs.get((pod, container), ()):
                log.ended = True
            self.changed.notify_all()

    def cut(self):
        """Break every stream, in the middle of a line."""
        with self.changed:
            self._cuts += 1
            self.changed.notify_all()

    def _serve(self, request):
        url = urlsplit(request.path)
        *_, pod, container = url.path.split("/")
        query, lives = dict(parse_qsl(url.query)), self.logs.get((pod, container), [])
        previous = query.get("previous") == "true"
        # While a container waits to start again, its last log is both the current and the previous.
        index = -2 if previous and lives and not lives[-1].ended else -1
        if len(lives) < -index:
            return request.send_error(400, "the container is waiting to start")
        log, cuts, follows = lives[index], self._cuts, query.get("follow") == "true"
        since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z")).timestamp()
        sent = max(len(log.lines) - int(query.get("tailLines", len(log.lines))), 0)
        request.send_response(200)
        request.send_header("Transfer-Encoding", "chunked")
        request.end_headers()

        def send(text):
            request.wfile.write(b"%x\r\n%b\r\n" % (len(data := text.encode()), data))

        with self.changed:
            self.following[pod, container] += follows
        try:
            while True:
                with self.changed:
                    if follows:
                        self.changed.wait_for(
                            lambda sent=sent: (
                                len(log.lines) > sent or log.ended or self._cuts > cuts
                            )
                        )
                    lines, sent, ended = log.lines[sent:], len(log.lines), log.ended
                    broken = self._cuts > cuts
                text = "".join(_served(at, line) for at, line in lines if at >= since * 1e9)
                if broken:
                    request.close_connection = True
                    return send(text[: len(text) // 2] or _stamp(time.time_ns()) + " half a li")
                if text:
                    send(text)
                if ended or not follows:
                    return send("")
        finally:
            with self.changed:
                self.following[pod, container] -= follows


def _served(at, line):
    return f"{_stamp(at)} {line}" + ("" if isinstance(line, Unended) else "\n")


def _stamp(at):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at // 10**9)) + f".{at % 10**9:09}Z"
