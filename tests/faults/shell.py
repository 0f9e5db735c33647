"""Running commands, and waiting for conditions."""

import subprocess
import time

PATIENCE_SECONDS = 40


def run(words, *arguments, stdin=""):
    subprocess.run([*words.split(), *arguments], input=stdin, text=True, check=True)


def wait_until(goal, reached):
    """The first true value of `reached()`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := reached()):
        assert time.monotonic() < deadline, f"not within {PATIENCE_SECONDS} s: {goal}"
        time.sleep(0.05)
    return value
