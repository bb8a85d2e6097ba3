"""Converts a PostgreSQL URL, as libpq reads it, to the form that asyncpg takes."""

import os
import re
import ssl
from typing import NamedTuple
from urllib.parse import quote

from agentengine._internal.errors import SetupError

URL_FORM = (
    "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with any @ : / ? # [ ] or % in the password percent-encoded"
)

_HOST = r"(?:[^@/?#:,\[\]]*|\[[^@/?#\]]+\])(?::\d{1,5})?"
_OPTION = r"(?:(?:user|password|sslpassword)=[^&#]*|\w+=[^&#@]*)"
_URL = re.compile(
    rf"(?P<prefix>\w+://(?:[^@/?#\[\]]*@)?)(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<database>(?:/[^@?#]*)?)"
    rf"(?:\?(?P<options>{_OPTION}(?:&{_OPTION})*)?)?"
)
# asyncpg does not know these of libpq's options, and would send them to the server, which rejects them.
_IGNORED_OPTIONS = re.compile(r"connect_timeout|tcp_user_timeout|keepalives(_idle|_interval|_count)?")
_CHANNEL_BINDING_ADVICE = (
    "The engine's driver has no channel binding, so for channel_binding=require it checks the server's "
    "certificate and host name instead. Connect by the name that is in the certificate, and add "
    "&sslrootcert=FILE to --store, where FILE holds the certificate of the authority that signed it. "
    "To connect with no check, remove channel_binding=require."
)


class StoreUrl(NamedTuple):
    """The parsed value of `--store`."""

    # The hosts and the database, for messages.
    name: str
    # One URL for each host. Given them all, asyncpg would spend its whole timeout on one that is silent.
    by_host: list[str]
    # What to do if the server's certificate is not accepted.
    tls_advice: str


def parse_url(url: str) -> StoreUrl:
    """Parse the URL, or raise `SetupError`.

    The syntax is strict, so that no part of a password can be mistaken for a host or a database and be shown
    in a message.
    """
    if not (parts := _URL.fullmatch(url)):
        raise SetupError(f"--store is not a valid URL. {URL_FORM}.")
    prefix, hosts, database, given_query = parts.groups("")
    options = dict(option.split("=", 1) for option in given_query.split("&") if option)
    if options.pop("gssencmode", "") == "require":
        raise SetupError(
            "--store has gssencmode=require, which the engine's driver cannot honour. Put "
            "sslmode=verify-full and sslrootcert=FILE, or sslrootcert=system, in its place."
        )
    tls_advice = "Correct --store."
    if options.pop("channel_binding", "") == "require":
        # Like channel binding, verify-full rejects a server that is not the one named. Neon's URLs ask for
        # channel binding.
        options["sslmode"], tls_advice = "verify-full", _CHANNEL_BINDING_ADVICE
        options.setdefault("sslrootcert", quote(os.environ.get("PGSSLROOTCERT", "system")))
    if options.get("sslrootcert") == "system":
        paths = ssl.get_default_verify_paths()
        options |= {"sslmode": "verify-full", "sslrootcert": quote(paths.cafile or paths.openssl_cafile)}
    query = "&".join(
        f"{name}={value}" for name, value in options.items() if not _IGNORED_OPTIONS.fullmatch(name)
    )
    by_host = [f"{prefix}{host}{database}?{query}" for host in hosts.split(",")]
    return StoreUrl(f"postgresql://{hosts}{database}", by_host, tls_advice)
