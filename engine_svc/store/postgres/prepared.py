"""Makes the server cache the plans of the small statements that every turn repeats.

`apply_writes` runs a statement that begins with PREPARE by its name, and prepares it if the connection lacks
it. SQL's EXECUTE takes no parameters, so the values go in one JSON array, which is never part of any SQL.
"""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from agentengine._internal import optimizations
from engine_svc.store.database import Statement
from engine_svc.store.postgres.encoding import parameter_types, substitute_parameters

# With more than this, writing and parsing the JSON costs more than planning.
_MAX_BYTES = 8192
# A plan that suits a small table is slow on a large one, and only an ANALYZE would drop it. So all plans are
# dropped after this many commits.
REPLAN_EVERY = 512
_VALUE_SQL = {"bigint": "($1->>{})::bigint", "text": "($1->>{})", "bytea": "decode($1->>{}, 'base64')"}
_JSON_TYPES = {int, str, bytes, type(None)}


class _PreparedStatement(NamedTuple):
    """A PREPARE statement, and the names of its values in the order of the JSON array."""

    sql: str
    names: list[str]
    # The names of the text and blob values, whose lengths count towards `_MAX_BYTES`.
    sized: list[str]


@functools.lru_cache(256)
def _prepare(sql: str, names: tuple[str, ...], kinds: tuple[type, ...]) -> _PreparedStatement | None:
    """Build the PREPARE statement for `sql`, or return None if a value's type cannot be sent as JSON."""
    types = parameter_types(sql, names, kinds)
    if not all(kind in _JSON_TYPES or issubclass(kind, str) for kind in kinds):
        return None
    body = substitute_parameters(
        sql, {name: _VALUE_SQL[kind].format(index) for index, (name, kind) in enumerate(types.items())}
    )
    name = hashlib.sha256(body.encode()).hexdigest()[:32]
    # EXECUTE counts only the rows that it returns.
    text = f"PREPARE write_{name} (jsonb) AS {body} RETURNING 1"
    return _PreparedStatement(text, list(types), [name for name, kind in types.items() if kind != "bigint"])


def as_prepared(statement: Statement) -> tuple[str, str] | None:
    """Return a statement's PREPARE text and the JSON of its values, or None to have it planned each time."""
    # Deletes and statements that lock the whole store are rare, and many of them are built for one use.
    if not optimizations.ARE_ON or statement.touches is None or statement.deletes:
        return None
    values: Mapping[str, Any] = statement.parameters
    prepared = _prepare(statement.sql, tuple(values), tuple(map(type, values.values())))
    if prepared is None or sum([len(values[name]) for name in prepared.sized]) > _MAX_BYTES:
        return None
    encoded = msgspec.json.encode([values[name] for name in prepared.names]).decode()
    # These two characters are stored as escapes; see `encoding.escape_text`.
    return None if "\\u0000" in encoded or "\\u0001" in encoded else (prepared.sql, encoded)
