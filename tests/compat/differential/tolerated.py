"""Every way in which Zabra may differ from ZooKeeper without failing the differential test.

1. Zxids, session ids, passwords and times have other values. `History` maps them, and still checks
   which operations use a zxid and that one transaction has one time.
2. Re-attaching a session, successfully or not, may use a zxid (`MAX_ZXIDS_PER_REATTACH`).
3. Lists that ZooKeeper takes from a hash table have no defined order: child names, ephemerals,
   identities (`unordered`), the events of one session close (`unordered_events`), and the entries
   that an `auth` ACL expands to (so it is sent only by connections with at most one digest).
4. Auth replies keep their place among the replies, where ZooKeeper's overtake. So an auth request
   is sent only at the front of a burst.
5. When a session moves, its connection to another server closes at once, not at its next write.
   So the clients of a run all use one server.
6. ZooKeeper follows the error header of a malformed multiRead with the results it had so far,
   which no client reads (`MAY_HAVE_A_BODY_AFTER_AN_ERROR`).
7. A handshake with a wrong password does not cut the session's rightful connection. So a client
   hangs up before it sends one.
8. deleteContainer from a client needs the permission to delete. So only the super user sends it.
9. Two nulls that make ZooKeeper answer MarshallingError get the ordinary treatment: an ACL list
   inside a multi (InvalidACL), and an id in an entry that has a duplicate (merged). Neither is
   sent.
10. sync and setWatches echo a path that is not UTF-8, or has a character above U+FFFF, as it was
    sent, where ZooKeeper garbles it. None is sent to them.
11. A setWatches with a null in it is refused whole, where ZooKeeper keeps the watches before the
    null. So a null is sent only at the start.
12. getAllChildrenNumber of the empty path does not count the root. It is not sent.
"""

from itertools import groupby

from .wire import Op

MAX_ZXIDS_PER_REATTACH = 1
MAY_HAVE_A_BODY_AFTER_AN_ERROR = {Op.MULTI_READ}


def unordered(items):
    return None if items is None else sorted(items, key=repr)


def unordered_events(frames):
    """Sorts each run of events, and leaves the replies where they are."""
    runs = groupby(frames, key=lambda frame: "event" in frame)
    return [frame for is_event, run in runs for frame in (unordered(run) if is_event else run)]
