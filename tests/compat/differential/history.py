"""Decodes one server's replies into terms in which two servers can be compared."""

import struct
import time

from .tolerated import MAY_HAVE_A_BODY_AFTER_AN_ERROR, unordered
from .wire import EVENT_XID, Op, Reader

EVENT_TYPES = {1: "created", 2: "deleted", 3: "data changed", 4: "children changed"}
CLOCK_SLACK_MS = 2000


class History:
    """One server's zxids, sessions and times. Position 1 is the transaction `first_zxid`."""

    def __init__(self, first_zxid):
        self._first_zxid = first_zxid
        self._skipped = []
        self._sessions = {0: 0}
        self._times = {0: 0}
        self._started_ms = time.time() * 1000

    def skip(self, zxids):
        """Leaves transactions that only this server has out of the numbering."""
        self._skipped += zxids

    def position(self, zxid):
        if zxid <= 0:
            return zxid
        if zxid < self._first_zxid:
            return f"{zxid:#x}, before the first session"
        return zxid - self._first_zxid + 1 - sum(skipped <= zxid for skipped in self._skipped)

    def zxid(self, position):
        if position <= 0:
            return position
        zxid = self._first_zxid + position - 1
        for skipped in self._skipped:
            zxid += skipped <= zxid
        return zxid

    def session(self, session_id):
        """Sessions are numbered as they first appear."""
        return self._sessions.setdefault(session_id, len(self._sessions))

    def decode(self, payload, op):
        """An event, or the reply to a request with opcode `op`."""
        reader = Reader(payload)
        try:
            xid, zxid, error = reader.unpack("iqi")
            frame = {"xid": xid, "zxid": self.position(zxid), "error": error}
            if xid == EVENT_XID:
                kind, state = reader.unpack("ii")
                frame |= {"event": EVENT_TYPES.get(kind, kind), "state": state}
                frame["path"] = reader.text()
            elif error != 0 and op in MAY_HAVE_A_BODY_AFTER_AN_ERROR:
                return frame
            elif error == 0:
                frame |= self._body(reader, op)
        except struct.error:
            return {"undecodable": payload}
        return frame | ({"trailing": reader.rest} if reader.rest else {})

    def _body(self, reader, op):
        match op:
            case Op.CREATE | Op.SYNC:
                return {"path": reader.text()}
            case Op.CREATE2 | Op.CREATE_CONTAINER | Op.CREATE_TTL:
                return {"path": reader.text(), **self._stat(reader)}
            case Op.EXISTS | Op.SET_DATA | Op.SET_ACL:
                return self._stat(reader)
            case Op.GET_DATA:
                return {"data": reader.buffer(), **self._stat(reader)}
            case Op.GET_ACL:
                acl = reader.vector(lambda: (reader.int(), reader.text(), reader.text()))
                return {"acl": acl, **self._stat(reader)}
            case Op.GET_CHILDREN | Op.GET_EPHEMERALS:
                return {"names": unordered(reader.vector(reader.text))}
            case Op.GET_CHILDREN2:
                return self._body(reader, Op.GET_CHILDREN) | self._stat(reader)
            case Op.GET_ALL_CHILDREN_NUMBER | Op.ADD_WATCH:
                return {"number": reader.int()}
            case Op.WHO_AM_I:
                identities = reader.vector(lambda: (reader.text(), reader.text()))
                return {"identities": unordered(identities)}
            case Op.MULTI | Op.MULTI_READ:
                return {"results": list(self._results(reader))}
            case _:
                return {}

    def _results(self, reader):
        done = False
        while not done:
            op, done, error = reader.unpack("i?i")
            result = {"op": op, "error": error}
            if not done:
                result |= {"code": reader.int()} if op == -1 else self._body(reader, op)
            yield result

    def _stat(self, reader):
        czxid, mzxid, ctime, mtime = reader.unpack("qqqq")
        version, cversion, aversion, owner, length, children, pzxid = reader.unpack("iiiqiiq")
        return {
            "czxid": self.position(czxid),
            "mzxid": self.position(mzxid),
            "ctime": self._time(czxid, ctime),
            "mtime": self._time(mzxid, mtime),
            "version": version,
            "cversion": cversion,
            "aversion": aversion,
            "ephemeralOwner": self.session(owner),
            "dataLength": length,
            "numChildren": children,
            "pzxid": self.position(pzxid),
        }

    def _time(self, zxid, ms):
        earliest, latest = self._started_ms - CLOCK_SLACK_MS, time.time() * 1000 + CLOCK_SLACK_MS
        if self._times.setdefault(zxid, ms) != ms:
            return f"{ms}, though this transaction's was {self._times[zxid]}"
        return "ok" if zxid == 0 or earliest <= ms <= latest else f"{ms}, outside this run"
