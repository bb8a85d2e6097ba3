"""Each connection is an open file. The public ports have shares, so that the store always has some left."""

import resource

# More than an engine can serve, and few enough that idle ones fit in its memory.
_MOST_FILES = 100_000


def http_connections() -> int:
    return _open_files() * 5 // 8


def grpc_connections() -> int:
    """Fewer, since one connection carries many calls."""
    return _open_files() // 4


def _open_files() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST_FILES if limit == resource.RLIM_INFINITY else min(limit, _MOST_FILES)
