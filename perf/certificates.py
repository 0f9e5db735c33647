"""A throw-away authority, and one certificate from it that servers and clients all use."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Files:
    authority: Path
    # The private key, then the certificate.
    identity: Path

    def settings(self) -> list[str]:
        """For the zoo.cfg of either product."""
        lines = ["sslQuorum=true"]
        lines.append("serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory")
        for prefix in ("ssl", "ssl.quorum"):
            lines.append(f"{prefix}.keyStore.location={self.identity}")
            lines.append(f"{prefix}.trustStore.location={self.authority}")
        return lines


def make(directory: Path, address: str) -> Files:
    def issue(name: str, *options: str) -> None:
        command = ["openssl", "req", "-x509", "-days", "2", "-nodes", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    issue("authority")
    issue(
        "member",
        *("-CA", "authority.pem", "-CAkey", "authority.key"),
        *("-addext", "basicConstraints=CA:FALSE"),
        *("-addext", f"subjectAltName=IP:{address},DNS:localhost"),
    )
    identity = directory / "identity.pem"
    identity.write_text("".join((directory / f"member.{e}").read_text() for e in ("key", "pem")))
    return Files(directory / "authority.pem", identity)
