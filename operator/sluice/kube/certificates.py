"""Self-signed certificates."""

import ipaddress
import ssl
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFE = timedelta(days=3650)
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class Certificate:
    """All three fields are PEM. The authority's key is thrown away, so it can sign nothing else."""

    authority: bytes
    certificate: bytes
    key: bytes

    def serves(self, hosts: Sequence[str], until: datetime) -> bool:
        try:
            leaf = x509.load_pem_x509_certificate(self.certificate)
            names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            key = serialization.load_pem_private_key(self.key, None)
            x509.load_pem_x509_certificates(self.authority)
        except (ValueError, TypeError, x509.ExtensionNotFound):
            return False
        if key.public_key() != leaf.public_key():
            return False
        return leaf.not_valid_after_utc > until and all(_name(host) in names for host in hosts)

    def load_into(self, context: ssl.SSLContext) -> None:
        """Connections that are open keep the certificate that they began with."""
        with tempfile.NamedTemporaryFile() as file:  # ssl reads keys from files only
            file.write(self.certificate + self.key)
            file.flush()
            context.load_cert_chain(file.name)


def issue(hosts: Sequence[str], *, client_name: str = "") -> Certificate:
    """Makes a new authority, and under it a certificate for a server at these hosts, or for a client of this name."""
    purpose = ExtendedKeyUsageOID.CLIENT_AUTH if client_name else ExtendedKeyUsageOID.SERVER_AUTH
    signer, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates
    authority = (
        _builder("sluice-ca", signer, signer)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    leaf = (
        _builder(client_name or "sluice", key, signer)
        .add_extension(x509.SubjectAlternativeName([_name(host) for host in hosts]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
    )
    pem = serialization.Encoding.PEM
    return Certificate(
        authority.sign(signer, hashes.SHA256()).public_bytes(pem),
        leaf.sign(signer, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()),
    )


def _builder(
    subject: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "sluice-ca")]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFE)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
