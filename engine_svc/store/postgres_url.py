"""A PostgreSQL URL as libpq reads it, in the form that asyncpg takes."""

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
    rf"(?P<front>\w+://(?:[^@/?#\[\]]*@)?)(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<database>(?:/[^@?#]*)?)"
    rf"(?:\?(?P<options>{_OPTION}(?:&{_OPTION})*)?)?"
)
# asyncpg does not know these of libpq's options, and would send them to the server, which refuses them.
_TIMINGS = re.compile(r"connect_timeout|tcp_user_timeout|keepalives(_idle|_interval|_count)?")
_PROTECTIONS = ("channel_binding", "gssencmode")


class StoreUrl(NamedTuple):
    # The hosts and the database, for messages.
    name: str
    # One URL for each host. Given them all, asyncpg would spend its whole timeout on one that is silent.
    by_host: list[str]


def read_url(url: str) -> StoreUrl:
    """A URL is refused if part of its password could pass for its name."""
    if not (parts := _URL.fullmatch(url)):
        raise SetupError(f"--store is not a valid URL. {URL_FORM}.")
    front, hosts, database, given = parts.groups("")
    options = dict(option.split("=", 1) for option in given.split("&") if option)
    for name in _PROTECTIONS:
        if options.pop(name, "") == "require":
            raise SetupError(
                f"--store has {name}=require, which the engine's driver cannot honour. Put "
                "sslmode=verify-full and sslrootcert=FILE, or sslrootcert=system, in its place."
            )
    if options.get("sslrootcert") == "system":
        paths = ssl.get_default_verify_paths()
        options |= {"sslmode": "verify-full", "sslrootcert": quote(paths.cafile or paths.openssl_cafile)}
    query = "&".join(f"{name}={value}" for name, value in options.items() if not _TIMINGS.fullmatch(name))
    return StoreUrl(
        f"postgresql://{hosts}{database}", [f"{front}{host}{database}?{query}" for host in hosts.split(",")]
    )
