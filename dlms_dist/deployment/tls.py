"""Certificates that let the members of one cluster, and nobody else, talk to each other.

Whoever reaches a scheduler can run code on every member, so all roles share one certificate. The
files have the names of a Kubernetes TLS secret.
"""

import datetime
import os
from pathlib import Path
from typing import Any

lazy from cryptography import x509
lazy from cryptography.hazmat.primitives import hashes, serialization
lazy from cryptography.hazmat.primitives.asymmetric import ec
lazy from distributed import Security

from dlms_dist.io.locations import Location

AUTHORITY, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"
VALID_DAYS = 730


def make_certificates(folder: Location) -> Path:
    """Write a new cluster's certificates into ``folder``, and return its path.

    The key of the authority that signs them is not kept, so nobody can issue another.
    """
    folder = Path(folder).expanduser()
    if any((folder / name).exists() for name in (AUTHORITY, CERTIFICATE, KEY)):
        raise FileExistsError(f"{folder} already holds certificates; choose another folder")
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, pem = datetime.datetime.now(datetime.UTC), serialization.Encoding.PEM

    def name(of: Any) -> x509.Name:
        text = "dlms authority" if of is signer else "dlms cluster"
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    def certify(subject: Any) -> bytes:
        return (
            x509.CertificateBuilder()
            .subject_name(name(subject))
            .issuer_name(name(signer))
            .public_key(subject.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=1))  # hosts' clocks differ
            .not_valid_after(now + datetime.timedelta(days=VALID_DAYS))
            .add_extension(x509.BasicConstraints(subject is signer, None), critical=True)
            .sign(signer, hashes.SHA256())
            .public_bytes(pem)
        )

    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file, content in ((KEY, secret), (CERTIFICATE, certify(key)), (AUTHORITY, certify(signer))):
        with open(folder / file, "xb", opener=lambda path, how: os.open(path, how, 0o600)) as out:
            out.write(content)
    return folder


def find_certificates(folder: Location | None) -> Path | None:
    """``folder``, or else the one that the environment variable ``DLMS_TLS`` names, if any."""
    chosen = folder or os.environ.get("DLMS_TLS")
    return Path(chosen).expanduser().absolute() if chosen else None


def security(folder: Location) -> Security:
    """The ``distributed.Security`` of any role, from a folder that ``make_certificates`` wrote."""
    folder = Path(folder).expanduser().absolute()
    missing = [name for name in (AUTHORITY, CERTIFICATE, KEY) if not (folder / name).is_file()]
    if missing:
        raise FileNotFoundError(
            f"{folder} has no {', '.join(missing)}; copy the folder that `dlms certificates` made"
        )
    files = {
        f"tls_{role}_{part}": str(folder / name)
        for role in ("client", "scheduler", "worker")
        for part, name in (("cert", CERTIFICATE), ("key", KEY))
    }
    return Security(require_encryption=True, tls_ca_file=str(folder / AUTHORITY), **files)
