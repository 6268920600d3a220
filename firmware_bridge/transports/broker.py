"""Where a broker is, and how to prove who we are."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from edgeda.core.errors import UsageError

DEFAULT_BROKER = "mqtt://127.0.0.1:1883"
PASSWORD_VARIABLE = "EDGEDA_MQTT_PASSWORD"
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_EXAMPLE = "Write it as mqtt://HOST:1883, or mqtts://HOST:8883 for TLS."
# OpenSSL's codes for a refused certificate. The last come from its strict checks.
_WRONG_DATE, _WRONG_NAME, _NOT_STRICT = (9, 10), (62, 64), range(78, 95)


@dataclass(frozen=True)
class Broker:
    """`keepalive` is in seconds; a broker that goes silent is given up after twice that."""

    host: str = "127.0.0.1"
    port: int = 1883
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    keepalive: int = 15
    ca_file: Path | None = None

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"

    @classmethod
    def from_url(
        cls,
        url: str = DEFAULT_BROKER,
        *,
        username: str | None = None,
        password_file: Path | None = None,
        ca_file: Path | None = None,
        cert_file: Path | None = None,
        key_file: Path | None = None,
        keepalive: int = 15,
    ) -> Self:
        """The password comes from `password_file`, or else from EDGEDA_MQTT_PASSWORD."""
        # No message repeats the address: it may hold a password.
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            host, port = parts.hostname, parts.port or _PORTS[parts.scheme]
            (host or "").encode("idna")
        except (KeyError, ValueError):
            host = None
        if not host or parts.scheme not in _PORTS or parts.path.strip("/"):
            raise UsageError("The broker's address is not understood.", _EXAMPLE)
        if parts.password is not None:
            raise UsageError(
                "The broker's address holds a password, which other users of this machine can see.",
                f"Put it in {PASSWORD_VARIABLE}, or in a file named by --password-file.",
            )
        if parts.scheme == "mqtt" and (ca_file or cert_file or key_file):
            raise UsageError("Certificates were given for a broker without TLS.", _EXAMPLE)
        username = username or unquote(parts.username or "") or None
        if password_file and not username:
            raise UsageError("A password needs a user name.", "Pass --username.")
        tls = _tls(ca_file, cert_file, key_file) if parts.scheme == "mqtts" else None
        return cls(host, port, tls, username, _password(password_file), keepalive, ca_file)

    def advice(self, error: ssl.SSLCertVerificationError) -> str:
        """What to do about a certificate that was refused."""
        if error.verify_code in _WRONG_DATE:
            return "Check this machine's clock, or renew the certificate."
        if error.verify_code in _WRONG_NAME:
            return f"Connect by a name in it, or add {self.host} to its subjectAltName."
        if error.verify_code in _NOT_STRICT:
            return (
                "Python 3.13 and later refuse certificates that lack keyUsage or key identifiers, "
                "as those from Mosquitto's own recipe do. Make new ones with "
                "examples/mosquitto/make-certificates.sh."
            )
        if self.ca_file:
            return f"Its certificate was not signed by the authority in {self.ca_file}."
        return "Pass the certificate of its authority with --ca-file."


def _password(path: Path | None) -> str | None:
    if path is None:
        return os.environ.get(PASSWORD_VARIABLE)
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError):
        raise UsageError(f"Cannot read a password from {path}.", "Check --password-file.") from None


def _tls(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    if key_file and not cert_file:
        raise UsageError("A key needs its certificate.", "Pass --cert-file too.")
    path = ca_file
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if path := cert_file:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(cert_file, key_file, password="")
    except OSError as error:
        raise UsageError(
            f"Cannot load the certificate {path}: {error.strerror}.",
            "Certificates and keys are PEM files, and a key has no passphrase.",
        ) from None
    return context
