"""Who may use a served viewer, and how a page that is still open finds it again after a restart.

Each start has a new token, so an old link is dead. The token is derived from a public salt and a
secret, which the viewer gives only to the pages that it serves, and keeps in the user's own cache.
Such a page works the next token out by itself, and never sends the secret.
"""

import hmac
import logging
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from wsimil.base.errors import InputError
from wsimil.files.records import Record
from wsimil.files.writing import atomic

log = logging.getLogger(__name__)

HOST = "127.0.0.1"


class Remembered(Record):
    """What one review's viewer keeps from one start to the next."""

    secret: str
    port: int = 0


@dataclass(frozen=True, kw_only=True)
class Access:
    """The credentials of one start."""

    secret: str = field(repr=False)
    port: int
    salt: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def token(self) -> str:
        """The port is part of it, so that whoever takes the port over cannot pass a salt on."""
        message = f"{self.port} {self.salt}".encode()
        return hmac.new(self.secret.encode(), message, "sha256").hexdigest()[:32]


def listen(review_key: str, port: int) -> tuple[socket.socket, Access]:
    """Open a port on loopback. For 0, that is the review's last one if it is free.

    A browser keeps unsaved answers for one port only.
    """
    path = platformdirs.user_cache_path("wsimil") / "viewers" / f"{review_key}.json"
    last = Remembered(secret=secrets.token_hex(32))
    with suppress(OSError, ValueError):
        last = Remembered.model_validate_json(path.read_bytes())
    listening = _bound([port] if port else [last.port, 0])
    access = Access(secret=last.secret, port=listening.getsockname()[1])
    _remember(path, Remembered(secret=access.secret, port=access.port))
    return listening, access


def _bound(ports: list[int]) -> socket.socket:
    for port in ports:
        try:
            return socket.create_server((HOST, port))
        except OSError as error:
            cause = error.strerror
    raise InputError(f"Port {ports[0]} cannot be used: {cause}. Choose another.")


def _remember(path: Path, remembered: Remembered) -> None:
    try:
        with atomic(path, recorded=False) as part:
            part.touch(0o600)
            part.write_text(remembered.model_dump_json())
    except OSError as error:
        log.warning(
            "%s cannot be written: %s. After a restart, open the new link.", path, error.strerror
        )
