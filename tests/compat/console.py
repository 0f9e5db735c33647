"""Drives an interactive client through pipes, one command and its answer at a time."""

import os
import re
import select
import subprocess
import time

ANSWER_SECONDS = 30


class Console:
    def __init__(self, command, answer_seconds=ANSWER_SECONDS):
        self._answer_seconds = answer_seconds
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        self._unread = ""

    def run(self, line, *patterns):
        os.write(self._process.stdin.fileno(), f"{line}\n".encode())
        return self.expect(*patterns)

    def expect(self, *patterns):
        """Waits for all the patterns, in any order, and discards the output up to the last."""
        deadline = time.monotonic() + self._answer_seconds
        output = self._process.stdout.fileno()
        while not all(found := [re.search(one, self._unread, re.M) for one in patterns]):
            ready, _, _ = select.select([output], [], [], max(0, deadline - time.monotonic()))
            more = os.read(output, 65536) if ready else b""
            assert more, f"expected {patterns}, but the client printed:\n{self._unread}"
            self._unread += more.decode(errors="replace")
        self._unread = self._unread[max((match.end() for match in found), default=0) :]
        return found

    def terminate(self):
        self._process.terminate()

    def close(self):
        """Ends the input, on which the clients exit."""
        try:
            self._process.communicate(timeout=self._answer_seconds)
        finally:
            self._process.kill()
