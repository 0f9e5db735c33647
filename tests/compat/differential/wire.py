"""ZooKeeper's client protocol on a raw socket, able to send what no client library would."""

import reprlib
import socket
import struct
from dataclasses import dataclass
from enum import IntEnum

from servers import HOST

REPLY_SECONDS = 20
EVENT_XID, PING_XID, AUTH_XID = -1, -2, -4

# Shortens nothing but data.
_BRIEF = reprlib.Repr()
_BRIEF.maxtuple = _BRIEF.maxlist = _BRIEF.maxstring = 100
_BRIEF.maxother = 24


class Op(IntEnum):
    CREATE = 1
    DELETE = 2
    EXISTS = 3
    GET_DATA = 4
    SET_DATA = 5
    GET_ACL = 6
    SET_ACL = 7
    GET_CHILDREN = 8
    SYNC = 9
    PING = 11
    GET_CHILDREN2 = 12
    CHECK = 13
    MULTI = 14
    CREATE2 = 15
    RECONFIG = 16
    CHECK_WATCHES = 17
    REMOVE_WATCHES = 18
    CREATE_CONTAINER = 19
    DELETE_CONTAINER = 20
    CREATE_TTL = 21
    MULTI_READ = 22
    AUTH = 100
    SET_WATCHES = 101
    GET_EPHEMERALS = 103
    GET_ALL_CHILDREN_NUMBER = 104
    SET_WATCHES2 = 105
    ADD_WATCH = 106
    WHO_AM_I = 107
    CLOSE_SESSION = -11

    def __repr__(self):
        return self.name


class Long(int):
    """An integer that is sent in 64 bits."""


class Zxid(int):
    """A transaction's position in the history, which each server spells as its own zxid."""


@dataclass(frozen=True)
class Request:
    op: int
    fields: tuple = ()
    # Bytes to cut from the end of the body, or to add to it.
    cut: int = 0
    padding: int = 0

    def __repr__(self):
        flaws = [f" {name} {n}" for name in ("cut", "padding") if (n := getattr(self, name))]
        return f"{self.op!r} {_BRIEF.repr(self.fields)}{''.join(flaws)}"

    def payload(self, xid, spell_zxid):
        body = encode(self.fields, spell_zxid)
        return encode((xid, self.op)) + body[: max(0, len(body) - self.cut)] + bytes(self.padding)


def encode(value, spell_zxid=None):
    """A tuple is a record, a list a vector, and None a null of any kind."""
    match value:
        case None:
            return encode(-1)
        case bool():
            return bytes([value])
        case Zxid():
            return encode(Long(spell_zxid(value)))
        case Long():
            return struct.pack(">q", value)
        case int():
            return struct.pack(">i", value)
        case str():
            return encode(value.encode())
        case bytes():
            return encode(len(value)) + value
        case list():
            return encode((len(value), *value), spell_zxid)
        case _:
            return b"".join(encode(field, spell_zxid) for field in value)


class Reader:
    """Takes fields from the front of a payload; raises struct.error if it ends early."""

    def __init__(self, payload):
        self.rest = payload

    def unpack(self, layout):
        values = struct.unpack_from(f">{layout}", self.rest)
        self.rest = self.rest[struct.calcsize(f">{layout}") :]
        return values

    def int(self):
        return self.unpack("i")[0]

    def buffer(self):
        length = self.int()
        return None if length == -1 else self.unpack(f"{length}s")[0]

    def text(self):
        raw = self.buffer()
        return None if raw is None else raw.decode(errors="surrogateescape")

    def vector(self, item):
        count = self.int()
        return None if count == -1 else [item() for _ in range(count)]


class Connection:
    def __init__(self, port, source=HOST, host=HOST, timeout=REPLY_SECONDS):
        self.port = port
        self._socket = socket.create_connection((host, port), timeout, (source, 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")

    def send(self, *payloads):
        self.send_raw(b"".join(map(encode, payloads)))

    def send_raw(self, data):
        try:
            self._socket.sendall(data)
        except ConnectionError:
            return  # The next receive reports it.

    def receive(self):
        """The next frame's payload, or None once the server has closed the connection."""
        try:
            prefix = self._input.read(4)
            return self._input.read(Reader(prefix).int()) if prefix else None
        except ConnectionError:
            return None

    def close(self):
        self._input.close()
        self._socket.close()
