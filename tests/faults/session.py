"""A client's session, which moves between servers and records all that it asks."""

import struct
import time

from differential.wire import Connection, Long, Op, Reader, encode
from history import Kind, Operation

TIMEOUT_SECONDS = 3
# As in ZooKeeper's clients, which stop trusting a server that is silent for this long.
TRUST_SECONDS = TIMEOUT_SECONDS * 2 / 3
PERSISTENT, EPHEMERAL, SEQUENTIAL = 0, 1, 2
NO_NODE, BAD_VERSION, NODE_EXISTS = -101, -103, -110
# Connection loss, an expired session and a moved one.
_DISCONNECTIONS = (-4, -112, -118)
_OPEN_ACL = [(31, "world", "anyone")]


class Call:
    """A request, the errors that are a fair answer to it, and its place in the history."""

    def __init__(self, operation, opcode, *fields, refusals=()):
        self.operation, self.opcode, self.refusals = operation, opcode, refusals
        self.fields = (operation.path, *fields)
        self.owner = self.children = None

    def take_reply(self, reply):
        operation = self.operation
        if self.opcode == Op.GET_CHILDREN:
            self.children = reply.vector(reply.text)
        elif self.opcode == Op.GET_DATA:
            operation.token = (reply.text() or "").rstrip()
        elif self.opcode == Op.CREATE2:
            reply.text()
        if self.opcode in (Op.GET_DATA, Op.CREATE2, Op.SET_DATA):
            operation.modified, operation.version, self.owner = reply.unpack("8xq16xi8xq")


def create(path, mode, kind=Kind.OTHER, token="", data=b"", refusals=()):
    return Call(Operation(kind, path, token), Op.CREATE2, data, _OPEN_ACL, mode, refusals=refusals)


def delete(path):
    return Call(Operation(Kind.OTHER, path), Op.DELETE, -1)


def write(path, token, size, expected=None):
    version, refusals = (-1, ()) if expected is None else (expected, (BAD_VERSION,))
    operation = Operation(Kind.SET, path, token, expected)
    return Call(operation, Op.SET_DATA, token.ljust(size), version, refusals=refusals)


def read(path, kind=Kind.READ, refusals=()):
    return Call(Operation(kind, path), Op.GET_DATA, False, refusals=refusals)


def children(path):
    return Call(Operation(Kind.OTHER, path), Op.GET_CHILDREN, False)


def sync():
    return Call(Operation(Kind.OTHER, "/"), Op.SYNC)


class Session:
    """Its methods raise OSError when the connection fails. An expired session is replaced."""

    def __init__(self, history, source):
        self.source, self.server = source, None
        self._history, self._connection = history, None
        self._forget()

    def _forget(self):
        self.id, self._password, self._zxid, self._xid = 0, bytes(16), 0, 0

    def connect(self, server):
        self._connection = Connection(server.port, self.source, server.host, TRUST_SECONDS)
        hello = (0, Long(self._zxid), TIMEOUT_SECONDS * 1000, Long(self.id), self._password)
        self._connection.send(encode(hello))
        reply = self._receive()
        timeout, session = reply.unpack("4xiq")
        if timeout <= 0:
            self._forget()
            raise ConnectionError("the session has expired")
        assert timeout == TIMEOUT_SECONDS * 1000 and self.id in (0, session)
        self.id, self._password, self.server = session, reply.buffer(), server

    def disconnect(self):
        if self._connection:
            self._connection.close()
        self._connection = self.server = None

    def ask(self, *calls):
        """Sends the calls in one write, and returns the last."""
        numbered = list(enumerate(calls, self._xid + 1))
        self._xid += len(calls)
        for call in calls:
            call.operation.session, call.operation.start = self.id, time.monotonic()
            self._history.operations.append(call.operation)
        self._connection.send(*(encode((xid, call.opcode, call.fields)) for xid, call in numbered))
        for xid, call in numbered:
            reply, operation = self._receive(), call.operation
            try:
                answered, zxid, error = reply.unpack("iqi")
                if error == 0:
                    call.take_reply(reply)
            except struct.error:
                # A killed server may leave half a frame. On a live connection, that is a fault.
                assert self._connection.receive() is None, f"a short reply to {operation}"
                raise ConnectionError("the reply was cut off") from None
            assert answered == xid, f"reply {answered} to request {xid}: {operation}"
            if error in _DISCONNECTIONS:
                raise ConnectionError(f"error {error}")
            assert error == 0 or error in call.refusals, f"error {error} for {operation}"
            operation.end, operation.zxid, operation.refused = time.monotonic(), zxid, error != 0
            self._zxid = max(self._zxid, zxid)
        return calls[-1]

    def _receive(self):
        if (payload := self._connection.receive()) is None:
            raise ConnectionError("the server closed the connection")
        return Reader(payload)
