"""Who may connect: loopback by default, and otherwise TLS and a token."""

import datetime
import ipaddress
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from bellmesh.core.errors import InputError
from bellmesh.core.files import read_bytes

PRIVATE_NAME = "bellmesh.invalid"


@dataclass(frozen=True)
class Credentials:
    """The token and TLS files of one end of a connection.

    A server has a certificate and its key. A client has the certificate that it trusts, if that is not a public one.
    """

    token: str | None = field(default=None, repr=False)
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    server_name: str | None = None
    """The name in the certificate, if it is not the server's address."""

    @classmethod
    def for_server(cls, certificate: Path | None, key: Path | None, token_file: Path | None) -> Credentials:
        """Read a server's files. With no `token_file`, the token comes from the environment's variables."""
        if (certificate is None) != (key is None):
            raise InputError("TLS needs both --tls-cert and --tls-key.")
        return cls(_token(token_file), _read(certificate), _read(key))

    @classmethod
    def for_client(cls) -> Credentials:
        """Read BELLMESH_TOKEN_FILE or BELLMESH_TOKEN, and BELLMESH_TLS_CA."""
        return cls(_token(None), _read(os.environ.get("BELLMESH_TLS_CA")))

    @classmethod
    def private(cls, tls: bool) -> Credentials:
        """Make a token, and with `tls` a certificate, for the services of one job. They live in memory only."""
        token = secrets.token_urlsafe(32)
        return cls(token, *_self_signed(), PRIVATE_NAME) if tls else cls(token)

    def check_exposure(self, host: str, insecure: bool) -> None:
        """Refuse to listen beyond loopback without both TLS and a token, unless `insecure`."""
        if not (is_loopback(host) or insecure or (self.token and self.key)):
            raise InputError(
                f"{host} can be reached from other machines, so it needs TLS (--tls-cert, --tls-key) and a token "
                "(--token-file or BELLMESH_TOKEN), or else --insecure."
            )


def split_address(address: str) -> tuple[str, int]:
    """The host and the port of HOST:PORT. An IPv6 host is in brackets, and keeps them."""
    host, _, port = address.rpartition(":")
    is_bare_ipv6 = ":" in host and not host.startswith("[")
    if not host or is_bare_ipv6 or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"An address is HOST:PORT, such as 127.0.0.1:50051, not {address!r}.")
    return host, int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _token(file: Path | None) -> str | None:
    stored = _read(file or os.environ.get("BELLMESH_TOKEN_FILE"))
    token = (os.environ.get("BELLMESH_TOKEN", "") if stored is None else stored.decode("utf-8-sig", "replace")).strip()
    if not (token.isascii() and token.isprintable()) or (stored is not None and not token):
        raise InputError("The token must be one line of printable ASCII.")
    return token or None


def _read(path: Path | str | None) -> bytes | None:
    return read_bytes(Path(path)) if path else None


def _self_signed() -> tuple[bytes, bytes]:
    """A new certificate for `PRIVATE_NAME` and its key, both in PEM form."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, PRIVATE_NAME)])
    now = datetime.datetime.now(datetime.UTC)
    valid = now - datetime.timedelta(days=1), now + datetime.timedelta(days=3650)
    draft = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *valid)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(PRIVATE_NAME)]), critical=False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return draft.sign(key, hashes.SHA256()).public_bytes(pem), key.private_bytes(
        pem, form, serialization.NoEncryption()
    )
