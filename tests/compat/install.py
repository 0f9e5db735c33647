"""Installs and builds what a suite of tests on real processes needs.

Run as a script, this builds the binaries and prints the server's path.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "perf"))

import kdc  # noqa: E402
import zookeeper  # noqa: E402


def debian_packages(names):
    if shutil.which("dpkg-query") is None:
        sys.exit("these tests use Debian's packages; run them on Debian or Ubuntu")
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n"]
    states = subprocess.check_output(query, text=True).splitlines()
    if missing := [name for name in names if f"{name} installed" not in states]:
        zookeeper.apt_install(*missing)


def virtual_environment(suite):
    """The interpreter of an environment that holds exactly the directory's current requirements."""
    requirements = suite / "requirements.txt"
    key = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]
    home = zookeeper.CACHE / f"{suite.name}-{key}"
    python = home / "bin" / "python"
    if not (home / "complete").exists():
        subprocess.check_call([sys.executable, "-m", "venv", "--clear", home])
        subprocess.check_call([python, "-m", "pip", "install", "--quiet", "-r", requirements])
        (home / "complete").touch()
    return python


def build_directory():
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target")


def build():
    """Builds zabra, with Kerberos, and zabractl beside it. Gives the path of the first."""
    debian_packages(kdc.BUILD_PACKAGES)
    # A debug build, for its overflow checks and debug assertions. With the whole workspace
    # selected, the dependencies have the features that they have in other builds, and are reused.
    targets = ["--workspace", "--bin=zabra", "--bin=zabractl"]
    subprocess.check_call(["cargo", "build", *targets, "--features=zabra/kerberos"], cwd=ROOT)
    return build_directory() / "debug" / "zabra"


if __name__ == "__main__":
    print(build())
