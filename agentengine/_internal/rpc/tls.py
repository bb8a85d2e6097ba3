"""A service's TLS certificate and certificate authority, which are reloaded when their files change."""

import asyncio
import contextlib
import logging
import re
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc

from agentengine._internal.config.settings import ServiceSettings
from agentengine._internal.config.watched_files import WatchedFiles
from agentengine._internal.errors import SetupError

if TYPE_CHECKING:
    from cryptography import x509

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Certificate:
    """A loaded certificate, in the forms that the gRPC and HTTP servers need."""

    for_grpc: grpc.ServerCertificateConfiguration
    for_http: ssl.SSLContext
    expires_at: datetime


class Tls:
    """A service's TLS configuration.

    With no certificate, its ports serve plain text. With no authority, its calls use plain text. gRPC does
    not say what is wrong with a file, so `ssl` reads each one first.
    """

    def __init__(self, cert: str = "", key: str = "", authority: str = "") -> None:
        if bool(cert) != bool(key):
            raise SetupError("Only one of --tls-cert and --tls-key is given. Give both.")
        self.has_certificate = bool(cert)
        # The context for the HTTP port. It stays the same object, and gives each handshake the newest
        # certificate.
        self.http: ssl.SSLContext | None = None
        # The credentials for new channels. They are a new object after each change of the authority.
        self.client_credentials: grpc.ChannelCredentials | None = None
        self._cert, self._key, self._authority = cert, key, authority
        self._files: list[WatchedFiles[Any]] = []
        if cert:
            paths, on_error = [Path(cert), Path(key)], "The certificate is unchanged."
            self._files.append(WatchedFiles(paths, self._read_certificate, self._set_certificate, on_error))
        if authority:
            paths, on_error = [Path(authority)], "The authority is unchanged."
            self._files.append(WatchedFiles(paths, self._read_authority, self._set_authority, on_error))

    @contextlib.asynccontextmanager
    async def watching_files(self) -> AsyncIterator[None]:
        """Reload the certificate and the authority when their files change, while the block lasts."""
        tasks = [asyncio.create_task(each.watch()) for each in self._files]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()

    def server_credentials(self) -> grpc.ServerCredentials:
        """Return the credentials for one gRPC port.

        Before each handshake, gRPC asks them for a newer certificate, on its own thread.
        """
        in_use = self._certificate

        def fetch_newer() -> grpc.ServerCertificateConfiguration | None:
            nonlocal in_use
            previous, in_use = in_use, self._certificate
            return None if in_use is previous else in_use.for_grpc

        return grpc.dynamic_ssl_server_credentials(in_use.for_grpc, fetch_newer)  # type: ignore[arg-type]

    def _read_certificate(self) -> _Certificate:
        from cryptography import x509

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self._cert, self._key, password="")
            chain, key = Path(self._cert).read_bytes(), Path(self._key).read_bytes()
            leaf = x509.load_pem_x509_certificate(chain)
        except (OSError, ValueError) as error:
            raise SetupError(
                f"--tls-cert {self._cert} and --tls-key {self._key} cannot be used: {_cause(error)}. "
                "Give a PEM certificate and its own key, with no passphrase."
            ) from None
        if not _grpc_can_use(leaf):
            raise SetupError(
                f"--tls-cert {self._cert} has a kind of key with which gRPC completes no handshake. "
                "Give a certificate with an RSA, P-256 or P-384 key."
            )
        for_grpc = grpc.ssl_server_certificate_configuration([(key, chain)])
        return _Certificate(for_grpc, context, leaf.not_valid_after_utc)

    def _set_certificate(self, certificate: _Certificate) -> None:
        self._certificate = certificate
        if self.http is None:
            # Switch the context at each handshake, since loading new files into one context would keep an RSA
            # certificate beside a later P-256 one. OpenSSL calls `sni_callback` even if the client names no
            # server.
            self.http = certificate.for_http
            self.http.sni_callback = lambda peer, *_: setattr(peer, "context", self._certificate.for_http)
        log.info(
            "Read %s, which expires on %s UTC", self._cert, f"{certificate.expires_at:%Y-%m-%d at %H:%M}"
        )

    def _read_authority(self) -> grpc.ChannelCredentials:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(self._authority)
            return grpc.ssl_channel_credentials(Path(self._authority).read_bytes())
        except OSError as error:
            raise SetupError(
                f"--tls-ca {self._authority} cannot be used: {_cause(error)}. "
                "Give the authority's PEM certificate."
            ) from None

    def _set_authority(self, credentials: grpc.ChannelCredentials) -> None:
        self.client_credentials = credentials
        log.info("Read the authority in %s", self._authority)


PLAIN_TEXT = Tls()


def load_tls(settings: ServiceSettings) -> Tls:
    return Tls(settings.tls_cert, settings.tls_key, settings.tls_ca)


def _cause(error: Exception) -> str:
    """Explain why a file could not be loaded. OpenSSL's own messages, like `[SSL] PEM lib`, do not."""
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    reason = str(getattr(error, "reason", None) or "")
    if re.search("MISMATCH|NO_CERTIFICATE_ASSIGNED", reason):
        return "the key belongs to another certificate"
    if re.search("TOO_SMALL|TOO_WEAK", reason):
        return "a key or a signature is too weak"
    return "a file is empty, cut short, encrypted or not PEM"


def _grpc_can_use(certificate: "x509.Certificate") -> bool:
    """Return whether gRPC can complete a handshake with this certificate's kind of key.

    With an Ed25519 or P-521 key it cannot, although the service would start and pass its HTTP probes.
    """
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    key = certificate.public_key()
    if isinstance(key, ec.EllipticCurvePublicKey):
        return isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1)
    return isinstance(key, rsa.RSAPublicKey)
