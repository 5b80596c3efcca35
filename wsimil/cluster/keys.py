"""Throwaway TLS keys. Whoever can connect to a Dask scheduler can run code as its user."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security


def keys_in_memory() -> Security:
    """Return new keys for a cluster on this machine."""
    certificate, key = _self_signed()
    return _security(certificate, key)


@contextmanager
def keys_in_files(parent: Path) -> Iterator[Security]:
    """Yield new keys, in a folder under `parent` that only this user can read. It is removed."""
    with tempfile.TemporaryDirectory(prefix=".wsimil-keys-", dir=parent) as folder:
        certificate, key = Path(folder, "certificate.pem"), Path(folder, "key.pem")
        for path, text in zip((certificate, key), _self_signed(), strict=True):
            path.touch(mode=0o600)
            path.write_text(text, encoding="ascii")
        yield _security(str(certificate), str(key))


def _security(certificate: str, key: str) -> Security:
    """Dask takes each of these either as PEM text or as a path."""
    return Security(
        require_encryption=True,
        tls_ca_file=certificate,
        tls_client_cert=certificate,
        tls_client_key=key,
        tls_scheduler_cert=certificate,
        tls_scheduler_key=key,
        tls_worker_cert=certificate,
        tls_worker_key=key,
    )


def _self_signed() -> tuple[str, str]:
    """Return a certificate and its key, as PEM.

    `Security.temporary` makes an RSA key, which is slow to make and to load, and a certificate
    that a node whose clock is behind would reject as not yet valid.
    """
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "wsimil")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=365),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem).decode(), private.decode()
