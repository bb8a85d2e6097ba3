"""A service's certificates, read once at its start."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from agentengine._internal.errors import SetupError
from agentengine._internal.settings import ServiceSettings


@dataclass(frozen=True)
class Tls:
    """Either may be absent, and that side is then plain text."""

    serving: grpc.ServerCredentials | None = None
    calling: grpc.ChannelCredentials | None = None
    # The same certificate as `serving`, for the HTTP port.
    http: ssl.SSLContext | None = None


PLAIN_TEXT = Tls()


def load_tls(settings: ServiceSettings) -> Tls:
    """gRPC does not say what is wrong with a file, so `ssl` reads each one first."""
    serving, http = _serving(settings.tls_cert, settings.tls_key), None
    if serving:
        http = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        http.load_cert_chain(settings.tls_cert, settings.tls_key)
    return Tls(serving, _calling(settings.tls_ca), http)


def _serving(cert: str, key: str) -> grpc.ServerCredentials | None:
    if not cert and not key:
        return None
    if not cert or not key:
        raise SetupError("Only one of --tls-cert and --tls-key is given. Give both.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise SetupError(
            f"--tls-cert {cert} and --tls-key {key} cannot be used: {error.strerror}. "
            "Give a PEM certificate and its own key, with no passphrase."
        ) from None
    chain = Path(cert).read_bytes()
    if not _grpc_can_use(chain):
        raise SetupError(
            f"--tls-cert {cert} has a kind of key with which gRPC completes no handshake. "
            "Give a certificate with an RSA, P-256 or P-384 key."
        )
    return grpc.ssl_server_credentials([(Path(key).read_bytes(), chain)])


def _grpc_can_use(chain: bytes) -> bool:
    """With an Ed25519 or P-521 key the service would start, and pass its HTTP probes."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    key = x509.load_pem_x509_certificate(chain).public_key()
    if isinstance(key, ec.EllipticCurvePublicKey):
        return isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1)
    return isinstance(key, rsa.RSAPublicKey)


def _calling(authority: str) -> grpc.ChannelCredentials | None:
    if not authority:
        return None
    try:
        ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise SetupError(
            f"--tls-ca {authority} cannot be used: {error.strerror}. Give the authority's PEM certificate."
        ) from None
    return grpc.ssl_channel_credentials(Path(authority).read_bytes())
