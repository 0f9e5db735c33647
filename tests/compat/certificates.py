"""A throw-away certificate authority, and its stores in the formats that ZooKeeper reads."""

import ipaddress
import subprocess
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs12,
)

import jvm
from servers import HOST

PASSWORD = "changeit"
SUFFIXES = {"JKS": "jks", "PKCS12": "p12", "PEM": "pem"}


class Authority:
    def __init__(self, directory):
        self._directory = directory
        self._key = _new_key()
        self._name = x509.Name.from_rfc4514_string("CN=authority")
        constraints = x509.BasicConstraints(ca=True, path_length=None)
        self._certificate = self._sign(self._name, self._key, constraints)
        self._pem = directory / "trusted.pem"
        self._pem.write_bytes(self._certificate.public_bytes(Encoding.PEM))

    def trust_store(self, kind):
        """The settings, less their prefix, for trusting this authority."""
        store = self._pem.with_suffix(f".{SUFFIXES[kind]}")
        if not store.exists():
            _keytool("-importcert", "-file", self._pem, "-keystore", store, "-storetype", kind)
        return _settings("trustStore", store, kind)

    def key_store(self, kind, subject):
        """The settings, less their prefix, for a new key and its certificate."""
        key = _new_key()
        # The Java client checks the name that the address resolves to.
        names = [x509.IPAddress(ipaddress.ip_address(HOST)), x509.DNSName("localhost")]
        hosts = x509.SubjectAlternativeName(names)
        certificate = self._sign(x509.Name.from_rfc4514_string(subject), key, hosts)
        store = self._directory / f"{certificate.serial_number:x}.{SUFFIXES[kind]}"
        if kind == "PEM":
            private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            store.write_bytes(private + certificate.public_bytes(Encoding.PEM))
        else:
            source, encryption = (
                store.with_suffix(".in"),
                BestAvailableEncryption(PASSWORD.encode()),
            )
            source.write_bytes(
                pkcs12.serialize_key_and_certificates(
                    b"key", key, certificate, [self._certificate], encryption
                )
            )
            _keytool(
                *("-importkeystore", "-srckeystore", source, "-srcstorepass", PASSWORD),
                *("-destkeystore", store, "-deststoretype", kind),
            )
        return _settings("keyStore", store, kind)

    def _sign(self, subject, key, extension):
        now, day = datetime.now(UTC), timedelta(days=1)
        serial = x509.random_serial_number()
        unsigned = x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial, now - day, now + day
        )
        return unsigned.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())


def prefixed(prefix, *groups):
    return {f"{prefix}.{key}": value for group in groups for key, value in group.items()}


def _new_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def _settings(role, store, kind):
    password = {} if kind == "PEM" else {"password": PASSWORD}
    return prefixed(role, {"location": store, "type": kind}, password)


def _keytool(*arguments):
    options = [f"-J{option}" for option in jvm.QUICK]
    subprocess.check_call(["keytool", *options, *arguments, "-noprompt", "-storepass", PASSWORD])
