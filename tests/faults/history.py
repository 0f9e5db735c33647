"""What clients asked and were told. All times are from one monotonic clock."""

from dataclasses import dataclass, field
from enum import Enum, auto


class Kind(Enum):
    # Of a register, with a token that no other write has. With `expected`, a compare-and-set.
    SET = auto()
    # Of a sequential node that is named after its token.
    CREATE = auto()
    READ = auto()
    # A read that directly follows a sync.
    SYNCED_READ = auto()
    # Syncs, and the requests of the lock.
    OTHER = auto()

    def __repr__(self):
        return self.name


@dataclass(slots=True)
class Operation:
    kind: Kind
    path: str
    # Written or read. A register starts at version 0 with the empty token.
    token: str = ""
    expected: int | None = None
    session: int = 0
    start: float = 0
    # None if no answer came, so that the outcome is unknown.
    end: float | None = None
    refused: bool = False
    # From the reply's header.
    zxid: int = 0
    # Of the node, as it was written or read.
    version: int = 0
    modified: int = 0

    @property
    def succeeded(self):
        return self.end is not None and not self.refused


@dataclass(slots=True)
class Hold:
    """A time during which a client had the right to believe that it held the lock."""

    session: int
    start: float
    end: float


@dataclass
class History:
    # Each session's are in the order in which it sent them. The last are synced reads of every
    # register, made once all else is over.
    operations: list[Operation] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    # The tokens of the sequential nodes that exist in the end, in the order of their numbers.
    created: list[str] = field(default_factory=list)

    def summary(self):
        unknown = sum(op.end is None for op in self.operations)
        writes = sum(op.succeeded and op.kind in (Kind.SET, Kind.CREATE) for op in self.operations)
        sessions = len({op.session for op in self.operations})
        return (
            f"{len(self.operations)} operations ({writes} acknowledged writes, {unknown} unknown)"
            f" in {sessions} sessions, {len(self.holds)} holds of the lock"
        )

    def save(self, path):
        with path.open("w") as file:
            for entry in (*self.operations, *self.holds, *self.created):
                print(entry, file=file)
