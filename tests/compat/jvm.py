"""Builds and starts the Java programs that tests use as clients."""

import os
import subprocess

import zookeeper

QUICK = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def build(sources, directory, debian_jars=()):
    """Compiles the sources, and gives the start of a command that runs one of their classes.

    The jars that come with ZooKeeper are the newer, so Debian's only fill in for what they lack.
    """
    jars = [f"/usr/share/java/{name}.jar" for name in debian_jars]
    classpath = os.pathsep.join([str(directory), zookeeper.classpath(), *jars])
    compiler = ["javac", *(f"-J{option}" for option in QUICK), "-proc:none", "-nowarn"]
    subprocess.check_call([*compiler, "-cp", classpath, "-d", directory, *sources])
    return ["java", *QUICK, "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", classpath]
