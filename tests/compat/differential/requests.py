"""Draws random requests, mostly sensible, on few enough paths that they meet often."""

import base64
import hashlib
from dataclasses import replace

from .wire import Long, Op, Request, Zxid

OPEN = [(31, "world", "anyone")]
MAX_TTL = 2**40 - 1
CREATES = (Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER, Op.CREATE_TTL)
SPECIAL_CREATES = {4: Op.CREATE_CONTAINER, 5: Op.CREATE_TTL, 6: Op.CREATE_TTL}
NAMES = ("a", "b", "ab", "é")
ODD_PATHS = (
    *("", "/", "a", "a/b", "//", "/a/", "/a//b", "//a", "/.", "/a/.", "/a/..", "/a/../b", "/..."),
    *("/a\0", "/a/\1", "/\x7f", "/\x9f", "/\xa0", "/\ue000", "/\ufff0", "/\U0001f600", b"/\xff"),
    *("/ ", "/" + "long" * 80, "/zookeeper", "/zookeeper/quota", "/zookeeper/a", "/missing/a"),
)


def digest(credentials):
    hashed = base64.b64encode(hashlib.sha1(credentials.encode()).digest()).decode()
    return f"{credentials.partition(':')[0]}:{hashed}"


VALID_IDS = (
    *[("world", "anyone")] * 4,
    *(("digest", id_) for id_ in (digest("alice:a"), digest("bob:b"), "u:x", ":x")),
    *(("ip", id_) for id_ in ("127.0.0.1", "127.0.0.2", "127.0.0.0/8", "127.0.0.2/31", "::1")),
)
AUTH_IDS = (("auth", ""), ("auth", None), ("auth", "ignored"))
INVALID_IDS = (
    *(("world", "nobody"), ("nonsense", "x"), ("", ""), ("super", ""), ("x509", "CN=a")),
    *(("digest", id_) for id_ in ("u", "u:", "a:b:c", "")),
    *(("ip", id_) for id_ in ("127.0.0", "127.0.0.256", "127.0.0.1/33", "host", "")),
)
NULL_IDS = (("world", None), (None, "anyone"), ("digest", None), ("ip", None))


class Requests:
    def __init__(self, random, malformed):
        self._random = random
        self._malformed = malformed
        # What the scenario has learnt from replies: the nodes that exist, and their versions.
        self.nodes = {}
        self.last_zxid = 0
        self.may_use_auth_acl = True
        # After a setACL, and after some malformed writes, ZooKeeper's pending state disagrees with
        # its tree until they commit, so what follows them in a burst depends on timing.
        self.pipelined = False
        self.is_super = False

    def any(self):
        request = self._weighted(
            (22, self.create),
            (12, self.delete),
            (12, self.set_data),
            (0 if self.pipelined else 6, self.set_acl),
            (26, self.read),
            (11, self.multi),
            (3, self.multi_read),
            (8, self.watch_request),
            (2, self.set_watches),
            (5, self.rare),
        )()
        if self._malformed and self._chance(0.03):
            return replace(request, cut=self._random.randint(1, 24))
        return replace(request, padding=3) if self._chance(0.02) else request

    def create(self):
        flags = self._pick(0, 0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 6)
        op = SPECIAL_CREATES.get(flags, self._pick(Op.CREATE, Op.CREATE2))
        ttl = self._pick(3_600_000, 3_600_000, MAX_TTL, MAX_TTL + 1, 0, -1)
        if self._spoil(0.1):
            flags = self._pick(*range(-1, 8), 2**31 - 1)
            op = self._pick(*CREATES)
            if op == Op.CREATE_TTL and flags not in (5, 6):
                # With a negative ttl ZooKeeper would log this, and then die of applying it.
                ttl = max(ttl, 0)
        fields = (self.path(existing=0.1), self.data(), self.acl(), flags)
        return Request(op, (*fields, Long(ttl)) if op == Op.CREATE_TTL else fields)

    def delete(self):
        return Request(Op.DELETE, self._path_and_version())

    def check(self):
        return Request(Op.CHECK, self._path_and_version())

    def set_data(self):
        path, version = self._path_and_version()
        return Request(Op.SET_DATA, (path, self.data(), version))

    def set_acl(self):
        return Request(Op.SET_ACL, (self.path(), self.acl(), self._pick(-1, -1, -1, 0, 1, -2)))

    def read(self):
        if self._chance(0.2):
            path = self.path()
            op = Op.GET_ACL if path == "" else self._pick(Op.GET_ACL, Op.GET_ALL_CHILDREN_NUMBER)
            return Request(op, (path,))
        return self._watching(Op.EXISTS, Op.GET_DATA, Op.GET_CHILDREN, Op.GET_CHILDREN2)

    def multi(self):
        writes = (self.create, self.create, self.delete, self.set_data, self.check)
        return self._multi(Op.MULTI, lambda: self._pick(*writes)())

    def multi_read(self):
        return self._multi(Op.MULTI_READ, lambda: self._watching(Op.GET_DATA, Op.GET_CHILDREN))

    def watch_request(self):
        if self._chance(0.35):
            return Request(Op.ADD_WATCH, (self.path(), self._pick(0, 0, 0, 1, 1, 1, 2, -1)))
        kind = self._pick(0, 1, 2, 3, 3, 3, 4, 5, 6)
        return Request(self._pick(Op.CHECK_WATCHES, Op.REMOVE_WATCHES), (self.path(), kind))

    def set_watches(self):
        op, lists = self._pick((Op.SET_WATCHES, 3), (Op.SET_WATCHES2, 5))
        since = Zxid(max(0, self.last_zxid - self._pick(0, 1, 5, 50, 500)))
        paths = [
            [self._echoed_path() or "" for _ in range(self._pick(0, 1, 1, 3))] for _ in range(lists)
        ]
        if self._chance(0.05):
            paths[0] = self._pick(None, [None])
        return Request(op, (since, *paths))

    def rare(self):
        return self._pick(
            Request(Op.PING),
            Request(Op.WHO_AM_I),
            Request(Op.SYNC, (self._echoed_path(),)),
            Request(Op.GET_EPHEMERALS, (self._pick("/", "/a", "/a/", "", " ", None, self.path()),)),
            Request(Op.RECONFIG, (None, "3", None, Long(-1))),
            Request(Op.DELETE_CONTAINER, (self._ordinary_path(existing=0.9),))
            if self.is_super
            else Request(Op.PING),
        )

    def path(self, existing=0.8):
        if self._spoil(0.01):
            return None
        return self._pick(*ODD_PATHS) if self._chance(0.08) else self._ordinary_path(existing)

    def data(self):
        size = self._weighted((60, 3), (10, 100), (1, 5000), (0.2, 200_000))
        return self._pick(None, b"", b"same", *[self._random.randbytes(size)] * 2)

    def acl(self):
        if self._chance(0.7):
            return OPEN
        if self._chance(0.06):
            return None if self._spoil(0.5) else []
        entries = [self._acl_entry() for _ in range(self._pick(1, 1, 2, 3))]
        if with_null := [entry for entry in entries if None in entry]:
            return with_null[:1]
        return entries + entries[:1] if self._chance(0.2) else entries

    def _acl_entry(self):
        ids = self._weighted(
            (20, VALID_IDS),
            (4 * self.may_use_auth_acl, AUTH_IDS),
            (3, INVALID_IDS),
            (0.5 * self._spoil(1), NULL_IDS),
        )
        return self._pick(31, 31, 1, 30, 15, self._random.randrange(64), -1), *self._pick(*ids)

    def _echoed_path(self):
        path = self.path()
        return "/" if isinstance(path, bytes) or max(path or "/") > "\uffff" else path

    def _ordinary_path(self, existing):
        if self.nodes and self._chance(existing):
            return self._pick(*self.nodes)
        parent = self._pick("", *(path for path in self.nodes if path.count("/") < 4))
        return f"{parent}/{self._pick(*NAMES)}"

    def _path_and_version(self):
        path = self.path()
        version = self.nodes.get(path, 0)
        return path, self._pick(-1, -1, -1, version, version, version, version + 1, -2)

    def _watching(self, *ops):
        return Request(self._pick(*ops), (self.path(), self._chance(0.6)))

    def _multi(self, op, draw):
        parts = [draw() for _ in range(self._pick(0, 1, 1, 2, 2, 2, 3, 5))]
        if parts and parts[0].op == Op.CREATE and self._chance(0.5):
            # Later parts must see what earlier ones did.
            path = parts[0].fields[0]
            parts[1:] = [Request(Op.SET_DATA, (path, b"x", 0)), Request(Op.CHECK, (path, 1))]
            parts += [Request(Op.DELETE, (path, 1)), parts[0]][: self._pick(0, 1, 2)]
        if self._spoil(0.08):
            stranger = self._pick(self.read, self.set_acl, self.set_data, lambda: Request(77))()
            parts.insert(self._random.randint(0, len(parts)), stranger)
        parts = [part for part in parts if part.op not in CREATES or part.fields[2] is not None]
        entries = [(part.op, False, -1, *part.fields) for part in parts]
        return Request(op, (*entries, (-1, True, -1)))

    def _spoil(self, probability):
        """Whether to put in a field that makes ZooKeeper give up on a request half way."""
        return self._malformed and not self.pipelined and self._chance(probability)

    def _chance(self, probability):
        return self._random.random() < probability

    def _pick(self, *options):
        return self._random.choice(options)

    def _weighted(self, *options):
        weights, values = zip(*options, strict=True)
        return self._random.choices(values, weights)[0]
