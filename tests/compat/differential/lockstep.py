"""Does each action on both servers, and stops at the first difference."""

import re
from collections import deque
from itertools import zip_longest

from .side import SILENT, Side

CONTEXT_STEPS = 4
LINE_CHARACTERS = 600


class Difference(Exception):
    pass


class Lockstep:
    def __init__(self, reference_port, subject_port):
        self.reference = Side(reference_port)
        self.subject = Side(subject_port)
        self._steps = 0
        self._recent = deque(maxlen=500)

    def close(self):
        self.reference.close()
        self.subject.close()

    def do(self, action, client, *arguments):
        """Calls a method of `Side` on both; returns the frames that `client` received."""
        self._steps += 1
        step = f"step {self._steps}: {client} {action.__name__} {', '.join(map(repr, arguments))}"
        expected = action(self.reference, client, *arguments)
        actual = action(self.subject, client, *arguments)
        if any(SILENT in frames for frames in expected.values()):
            raise RuntimeError(f"ZooKeeper did not answer {step}")
        if actual != expected:
            lines = self._explain(expected, actual, client, arguments, step)
            raise Difference("\n".join(line[:LINE_CHARACTERS] for line in lines))
        if action is Side.send:
            replies = (frame for frame in expected[client] if "event" not in frame)
            self._recent += (
                f"step {self._steps}: {client} {request!r} -> {reply.get('error', 'closed')}"
                for request, reply in zip(arguments[0], replies, strict=False)
            )
        else:
            self._recent.append(step)
        return expected.get(client, [])

    def _explain(self, expected, actual, client, arguments, step):
        # The acting client first: what the others saw is usually a consequence.
        names = sorted({*expected, *actual}, key=lambda name: (name != client, name))
        name = next(name for name in names if expected.get(name) != actual.get(name))
        pairs = list(zip_longest(expected.get(name, []), actual.get(name, []), fillvalue={}))
        index = next(index for index, (want, got) in enumerate(pairs) if want != got)
        want, got = pairs[index]
        culprit = step
        if name == client and arguments and isinstance(requests := arguments[0], list):
            answered = sum("event" not in frame for frame, _ in pairs[:index])
            if len(requests) > 1 and answered < len(requests):
                place = f"request {answered + 1} of {len(requests)}"
                culprit = f"step {self._steps}: {client} {place}: {requests[answered]!r}"
                self._recent += (f"in this burst: {request!r}" for request in requests[:answered])
        fields = [key for key in want | got if want.get(key) != got.get(key)]
        paths = set(re.findall(r"'/[^']*'", f"{culprit} {want.get('path')!r} {got.get('path')!r}"))
        related = [line for line in self._recent if any(path in line for path in paths)]
        yield f"frame {index + 1} to {name} differs in {', '.join(fields)}"
        yield f"  {culprit}"
        yield f"  ZooKeeper: {want or 'nothing'}"
        yield f"  subject:   {got or 'nothing'}"
        yield "earlier steps on the same paths:" if related else "earlier steps:"
        yield from (f"  {line}" for line in (related or list(self._recent))[-CONTEXT_STEPS:])
