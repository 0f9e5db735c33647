"""The connections to one server. Each action returns all that every client saw because of it."""

from dataclasses import dataclass

from .history import History
from .tolerated import MAX_ZXIDS_PER_REATTACH, unordered_events
from .wire import AUTH_XID, PING_XID, Connection, Long, Op, Reader, Request, Zxid, encode

CLOSED = {"closed": True}
SILENT = {"timed out": True}
AUTH_FAILED = -115
_PING = Request(Op.PING)


@dataclass(frozen=True)
class Handshake:
    # `new`, `own`, `unknown`, `wrong password`, `null password` or `empty password`.
    session: str = "new"
    timeout_ms: int = 900_000
    protocol: int = 0
    last_zxid: int = Zxid(0)
    # None leaves the field out, as old clients do.
    read_only: bool | None = False
    new_password: bytes | None = bytes(16)
    cut: int = 0


class Side:
    def __init__(self, port):
        self.port = port
        self._connections = {}
        self._credentials = {}
        self._xid = 0
        # A connection that nothing disturbs, to ask how far the history has come.
        self._witness = Connection(port)
        self._witness.send(encode((0, Long(0), Handshake.timeout_ms, Long(0), bytes(16))))
        assert self._witness.receive(), "the server refused the first session"
        self._history = History(self._last_zxid())

    def close(self):
        for connection in (self._witness, *self._connections.values()):
            connection.close()

    def send(self, client, requests):
        """Sends the requests in one write."""
        connection = self._connections[client]
        connection.send(*(self._payload(request) for request in requests))
        frames = self._replies(connection, requests)
        ends_session = requests[-1].op == Op.CLOSE_SESSION
        is_refusal = frames[-1].get("zxid") == -1 or frames[-1].get("error") == AUTH_FAILED
        if ends_session or is_refusal:
            frames += self._expect_close(connection)
        seen = self._settle({client: frames})
        if ends_session:
            return {name: unordered_events(frames) for name, frames in seen.items()}
        return seen

    def send_raw(self, client, data):
        """Sends bytes that are no request."""
        self._connections[client].send_raw(data)
        return self._settle({client: self._expect_close(self._connections[client])})

    def hang_up(self, client):
        self._connections.pop(client).close()
        return self._settle({})

    def connect(self, client, source, handshake):
        """Opens a connection, which replaces the client's present one if the server accepts it."""
        before = self._last_zxid()
        connection = Connection(self.port, source)
        connection.send(self._handshake_payload(client, handshake))
        payload = connection.receive()
        answer, credentials = (CLOSED, None) if payload is None else self._welcome(client, payload)
        if handshake.session != "new" and payload is not None:
            used = range(before + 1, self._last_zxid() + 1)
            self._history.skip(used[:MAX_ZXIDS_PER_REATTACH])
        seen = {f"{name} (before)": frames for name, frames in self._settle({}).items()}
        seen[client] = [answer]
        if credentials:
            if client in self._connections:
                self._connections[client].close()
            self._connections[client] = connection
            self._credentials[client] = credentials
        else:
            seen[client] += self._expect_close(connection)
            connection.close()
        return self._settle(seen)

    def is_connected(self, client):
        return client in self._connections

    def _handshake_payload(self, client, handshake):
        session_id, password = self._credentials.get(client, (0, b""))
        session_id, password = {
            "new": (0, handshake.new_password),
            "own": (session_id, password),
            "unknown": (0x7654_3210_0000_0001, bytes(16)),
            "wrong password": (session_id, bytes(byte ^ 1 for byte in password)),
            "null password": (session_id, None),
            "empty password": (session_id, b""),
        }[handshake.session]
        fields = (handshake.protocol, handshake.last_zxid, handshake.timeout_ms, Long(session_id))
        tail = () if handshake.read_only is None else (handshake.read_only,)
        payload = encode((*fields, password, *tail), self._history.zxid)
        return payload[: len(payload) - handshake.cut]

    def _welcome(self, client, payload):
        reader = Reader(payload)
        protocol, timeout_ms, session_id = reader.unpack("iiq")
        password = reader.buffer()
        credentials = (session_id, password)
        answer = {
            "protocol": protocol,
            "timeout": timeout_ms,
            "session": self._history.session(session_id),
            "password": f"{len(password)} bytes" if any(password) else password,
            "same credentials": credentials == self._credentials.get(client),
            "read only": reader.rest,
        }
        return answer, credentials if timeout_ms > 0 else None

    def _payload(self, request):
        self._xid += 1
        xid = AUTH_XID if request.op == Op.AUTH else self._xid
        return request.payload(xid, self._history.zxid)

    def _replies(self, connection, requests):
        """The replies to `requests`, among the events that come before the last of them."""
        frames = []
        for request in requests:
            while True:
                try:
                    payload = connection.receive()
                except TimeoutError:
                    return [*frames, SILENT]
                if payload is None:
                    return [*frames, CLOSED]
                frames.append(self._history.decode(payload, request.op))
                if "event" not in frames[-1]:
                    break
        return frames

    def _expect_close(self, connection):
        """Waits in silence, because ZooKeeper may still answer a ping while it closes."""
        return self._replies(connection, [_PING])

    def _settle(self, seen):
        """Adds what each client has yet to read: an event precedes the reply to a later ping."""
        waiting = {
            client: connection
            for client, connection in self._connections.items()
            if seen.setdefault(client, [])[-1:] not in ([CLOSED], [SILENT])
        }
        for connection in waiting.values():
            connection.send(_PING.payload(PING_XID, None))
        for client, connection in waiting.items():
            seen[client] += self._replies(connection, [_PING])
        for client in [name for name in self._connections if seen[name][-1] == CLOSED]:
            self._connections.pop(client).close()
        return seen

    def _last_zxid(self):
        self._witness.send(Request(Op.SYNC, ("/",)).payload(1, None))
        reply = self._witness.receive()
        assert reply, "the server closed a connection that did nothing wrong"
        return Reader(reply).unpack("iq")[1]
