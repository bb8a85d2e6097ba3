"""Certificates, in a folder that changes as a mounted Kubernetes Secret does."""

import itertools
import ssl

from tests.support.cluster import PEER_NAME


def pems(issuer, trusted=(), **options):
    """A new certificate's files, by the flags that name them."""
    certificate = issuer.issue_cert("127.0.0.1", PEER_NAME, **options)
    return {
        "tls_cert": certificate.cert_chain_pems[0].bytes(),
        "tls_key": certificate.private_key_pem.bytes(),
        "tls_ca": b"".join(each.cert_pem.bytes() for each in trusted or [issuer]),
    }


def served_by(address):
    host, _, port = address.rpartition(":")
    return ssl.get_server_certificate((host, int(port)), timeout=30).encode()


class MountedSecret:
    """Each file is a link through the link `..data`, and only that one is swapped."""

    def __init__(self, folder, files):
        self._folder, self._versions = folder, itertools.count()
        folder.mkdir(exist_ok=True)
        self.swap(files)
        self.paths = {name: folder / name for name in files}
        for name, path in self.paths.items():
            path.symlink_to(f"..data/{name}")

    def swap(self, files):
        """A file whose content is None is left out."""
        self.files = files
        version = self._folder / f"..{next(self._versions)}"
        version.mkdir()
        for name, content in files.items():
            if content is not None:
                (version / name).write_bytes(content)
        (self._folder / "..new").symlink_to(version.name)
        (self._folder / "..new").replace(self._folder / "..data")
