"""A seeded run: clients with different identities make requests, reconnect and misbehave."""

from dataclasses import dataclass, field, replace
from random import Random

from servers import HOST

from .requests import OPEN, Requests
from .side import Handshake, Side
from .wire import Long, Op, Request, Zxid, encode

MAX_FRAME = 0xF_FFFF
# An audit prunes the tree to this many, so that requests keep meeting on the same nodes.
KEPT_NODES = 10
# Nothing may happen on a timer, or the two histories would part.
SETTINGS = {"minSessionTimeout": 600_000, "maxSessionTimeout": 1_200_000}
PROPERTIES = ["-Dznode.container.checkIntervalMs=3600000"]


@dataclass
class Client:
    name: str
    source: str = HOST
    credentials: str | None = None
    has_session: bool = False
    digests: set = field(default_factory=set)


class Scenario:
    def __init__(self, lockstep, seed, malformed=True):
        self._lockstep = lockstep
        self._random = Random(seed)
        self._requests = Requests(self._random, malformed)
        self._super = Client("super", credentials="super:secret")
        self._clients = [
            Client("anonymous"),
            Client("alice", credentials="alice:a"),
            Client("bob", "127.0.0.2", "bob:b"),
            self._super,
        ]
        # What the run has reached, so that a test can tell that it was not idle.
        self.answered, self.errors, self.events = set(), set(), set()

    def run(self, steps):
        moves = {
            self._request: 80,
            self._burst: 7,
            self._hang_up: 1,
            self._close_session: 1.5,
            self._odd_handshake: 3,
            self._authenticate: 1.5,
            self._misbehave: 1.5,
            self._audit: 0.7,
        }
        for move in self._random.choices(list(moves), list(moves.values()), k=steps):
            client = self._random.choice(self._clients)
            self._ensure_connected(client)
            self._requests.may_use_auth_acl = len(client.digests) <= 1
            self._requests.is_super = client is self._super
            move(client)
        self._audit(self._super)

    def _request(self, client):
        self._send(client, self._requests.any())

    def _burst(self, client):
        self._requests.pipelined = True
        requests = [self._requests.any() for _ in range(self._random.choice((2, 5, 20, 60)))]
        self._requests.pipelined = False
        self._send(client, *requests)

    def _hang_up(self, client):
        self._lockstep.do(Side.hang_up, client.name)

    def _close_session(self, client):
        client.has_session = False
        last_write = [self._requests.set_data()][: self._random.randint(0, 1)]
        self._send(client, *last_write, Request(Op.CLOSE_SESSION))
        self._connect(client, Handshake("own"))

    def _odd_handshake(self, client):
        pick = self._random.choice
        refused = ["unknown", "wrong password", "null password", "empty password"]
        latest = Zxid(self._requests.last_zxid)
        handshake = Handshake(
            session=pick(["new", "own", "own", "own", *refused]),
            timeout_ms=pick([-1, 0, 1, 700_000, 2**31 - 1]),
            protocol=pick([0, 0, 7]),
            last_zxid=pick([Zxid(0), Zxid(-1), latest, latest, Long(2**62)]),
            read_only=pick([None, False, True]),
            new_password=pick([bytes(16), b"", b"x", None]),
        )
        if self._random.random() < 0.1:
            handshake = replace(handshake, cut=self._random.randint(2, 25))
        if handshake.session.endswith("password"):
            self._hang_up(client)
        self._connect(client, handshake)

    def _authenticate(self, client):
        scheme, credentials = self._random.choice(
            [("digest", text) for text in ("alice:a", "bob:b", "alice:wrong", "super:no", "bare")]
            + [("ip", "ignored"), ("world", "anyone"), ("nonsense", "x")]
        )
        requests = [Request(Op.AUTH, (0, scheme, credentials))]
        if scheme == "digest":
            client.digests.add(credentials)
            requests.append(Request(Op.WHO_AM_I))
        self._send(client, *requests)

    def _misbehave(self, client):
        largest = Request(Op.EXISTS, ("/", False), padding=MAX_FRAME - 14)
        offence = self._random.choice(
            [
                *(Request(op) for op in (10, 23, 99, 108, -2, 2**31 - 1)),
                self._requests.check(),
                Request(Op.AUTH, (0, "digest", "cut:short"), cut=3),
                largest,
                *(encode(length) for length in (-1, -(2**31), MAX_FRAME + 1)),
                encode(bytes(7)),
            ]
        )
        if isinstance(offence, Request):
            self._send(client, offence)
        else:
            self._lockstep.do(Side.send_raw, client.name, offence)

    def _audit(self, _client):
        """Compares the whole tree, prunes it, and lifts ACLs that would lock everyone out."""
        self._ensure_connected(self._super)
        found, level = [], ["/"]
        while level:
            reads = [Request(Op.GET_CHILDREN2, (path, False)) for path in level]
            replies = self._send(self._super, *reads)
            found += level
            level = [
                child
                for parent, reply in zip(level, replies, strict=True)
                for name in reply.get("names", [])
                # That node lists the servers, and these differ.
                if (child := f"{parent.rstrip('/')}/{name}") != "/zookeeper/config"
            ]
        self._send(self._super, *(Request(Op.GET_ACL, (path,)) for path in found))
        replies = self._send(self._super, *(Request(Op.GET_DATA, (path, False)) for path in found))
        self._requests.nodes = {
            path: reply["version"]
            for path, reply in zip(found, replies, strict=True)
            if path != "/" and not path.startswith("/zookeeper") and "version" in reply
        }
        excess = list(self._requests.nodes)[KEPT_NODES:]
        deletes = [Request(Op.DELETE, (path, -1)) for path in reversed(excess)]
        self._send(self._super, Request(Op.SET_ACL, ("/", OPEN, -1)), *deletes)

    def _ensure_connected(self, client):
        if self._lockstep.reference.is_connected(client.name):
            return
        self._connect(client, Handshake("own" if client.has_session else "new"))

    def _connect(self, client, handshake):
        answer = self._lockstep.do(Side.connect, client.name, client.source, handshake)[0]
        if answer.get("timeout", 0) <= 0:
            return
        client.has_session = True
        client.digests = {client.credentials} - {None}
        if client.credentials:
            self._send(client, Request(Op.AUTH, (0, "digest", client.credentials)))
        if handshake.session == "own":
            self._send(client, self._requests.set_watches())

    def _send(self, client, *requests):
        frames = self._lockstep.do(Side.send, client.name, list(requests))
        self.events |= {frame["event"] for frame in frames if "event" in frame}
        replies = [frame for frame in frames if "xid" in frame and "event" not in frame]
        for request, reply in zip(requests, replies, strict=False):
            self._learn(request, reply)
        return replies[: len(requests)]

    def _learn(self, request, reply):
        self.answered.add(request.op)
        self.errors.add(reply["error"])
        self._requests.last_zxid = max(self._requests.last_zxid, reply["zxid"])
        nodes = self._requests.nodes
        path = request.fields[0] if request.fields else None
        if request.op == Op.DELETE and reply["error"] in (0, -101):
            nodes.pop(path, None)
        elif request.op == Op.SET_DATA and "version" in reply and path in nodes:
            nodes[path] = reply["version"]
        elif request.op != Op.SYNC:
            created = [part["path"] for part in reply.get("results", [reply]) if "path" in part]
            nodes |= dict.fromkeys(created, 0)
