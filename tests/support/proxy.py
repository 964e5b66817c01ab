"""A proxy between two Unix sockets, whose connections can go dead without closing."""

import contextlib
import selectors
import socket
import threading


class Proxy:
    def __init__(self, folder, target):
        self.host = str(folder)
        self.forwarding = True
        """While false, connections are accepted and stay open, and whatever they carry is dropped."""
        self.lose_reply_with = None
        """The first connection on which the server sends these bytes goes dead for good, and they never arrive."""

        self._target = target
        self._peers = {}
        self._from_server = set()
        self._dead = set()
        self._closing = False
        self._listener = socket.create_server(f"{folder}/.s.PGSQL.5432", family=socket.AF_UNIX)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._closing = True
        self._thread.join()
        for each in (self._listener, self._selector, *self._peers):
            each.close()

    def _serve(self):
        while not self._closing:
            for key, _ in self._selector.select(0.05):
                if key.fileobj is self._listener:
                    self._accept()
                else:
                    self._carry(key.fileobj)

    def _accept(self):
        client, _ = self._listener.accept()
        server = socket.socket(socket.AF_UNIX)
        server.connect(self._target)
        self._peers |= {client: server, server: client}
        self._from_server.add(server)
        for end in (client, server):
            self._selector.register(end, selectors.EVENT_READ)

    def _carry(self, source):
        sink = self._peers[source]
        data = b""
        with contextlib.suppress(OSError):
            data = source.recv(1 << 16)
        if self.lose_reply_with and source in self._from_server and self.lose_reply_with in data:
            self.lose_reply_with = None
            self._dead |= {source, sink}
        if not self.forwarding:
            self._dead |= {source, sink}  # a stream with a hole in it cannot be taken up again
        if not data:
            self._selector.unregister(source)
        if source not in self._dead:
            with contextlib.suppress(OSError):
                sink.sendall(data) if data else sink.shutdown(socket.SHUT_WR)
