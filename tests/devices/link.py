"""A TCP relay on 127.0.0.1 to a test server, as a poor link: slow, cut after some bytes, or silent."""

import contextlib
import queue
import socket
import threading
import time


class Link:
    def __init__(self, port, delay=0.0):
        """`delay` is in seconds, each way."""
        self.sent = 0  # towards the server, on the latest connection
        self.cut_after = None
        self.silently = False  # whether a cut leaves both ends waiting
        self._target, self._delay, self._sockets = port, delay, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [client, server]
                self.sent, dead = 0, threading.Event()
                for source, sink in ((client, server), (server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    line = queue.SimpleQueue()
                    threading.Thread(
                        target=self._take, args=(source, line, source is client, dead), daemon=True
                    ).start()
                    threading.Thread(target=self._give, args=(line, sink, source), daemon=True).start()

    def _take(self, source, line, upstream, dead):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 18)) and not dead.is_set():
                if upstream and self.cut_after is not None and self.sent + len(data) >= self.cut_after:
                    data = data[: self.cut_after - self.sent]
                    dead.set()
                self.sent += len(data) * upstream
                line.put((time.monotonic() + self._delay, data))
                if dead.is_set():
                    break
        if not (dead.is_set() and self.silently):
            line.put((0, None))

    def _give(self, line, sink, source):
        with contextlib.suppress(OSError):
            for due, data in iter(line.get, (0, None)):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
        for end in (sink, source):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for end in (self._listener, *self._sockets):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
