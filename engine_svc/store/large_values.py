"""Stores each large text once per session, however many rows contain it.

A value that contains a large text is stored packed: the byte 0xFF, the value's unpacked size, and a
MessagePack list of its pieces. A piece is either bytes, or a reference to a text in `session_blobs`. No UTF-8
begins with 0xFF, so any other value, including every value of the first release, is read as it is.

A text is stored without JSON's escapes, so that a tool's result and the JSON string that carries it to a
model are the same text. The rest of the engine sees only unpacked values.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from engine_svc.store import blob_uses
from engine_svc.store.database import Database, Row, Statement

# A shorter text stays in its row, where it needs no statement of its own and no second query.
MIN_BYTES = 2048
# How far to follow JSON within JSON strings. Each level reads the value again.
_MAX_ESCAPES = 3
_DIGESTS_PER_QUERY = 500

_PACKED_PREFIX = b"\xff"
_HEADER_BYTES = 9
_LONG_STRING = re.compile(rb'"([^"]{%d,})' % MIN_BYTES)


class _Reference(NamedTuple):
    """A piece of a packed value that stands for a text in `session_blobs`."""

    # The full SHA-256, so that it cannot equal the shorter key of a spec or a run context in the same table.
    digest: str
    # How many JSON strings the text is inside, and so how often it is escaped.
    escapes: int


_Piece = bytes | _Reference
_decode_pieces = msgspec.msgpack.Decoder(list[_Piece]).decode


class BlobScope(NamedTuple):
    """Says which session stores the large texts of a row."""

    # An SQL expression for the session's id, and the value of its parameter `:owner`.
    sql: str
    id: str
    # The `used_by` of those texts; see blob_uses.py.
    used_by: str


def of_session(session_id: str, used_by: str = blob_uses.CONVERSATION) -> BlobScope:
    """Return the scope for a row that has its session's id."""
    return BlobScope(":owner", session_id, used_by)


def of_execution(execution_id: str) -> BlobScope:
    """Return the scope for a row that has only its execution's id."""
    return BlobScope("(SELECT session_id FROM executions WHERE id = :owner)", execution_id, execution_id)


class MissingText(Exception):
    """A packed value refers to a text that its session does not have."""

    def __init__(self, key: str, scope: BlobScope) -> None:
        super().__init__(
            f"The table session_blobs lacks the text {key}, which {scope.id} refers to. "
            "Delete that session, or restore the store from a backup."
        )
        self.reference = key, scope


def pack(
    write: Statement, scope: BlobScope, documents: Iterable[str], texts: Iterable[str] = ()
) -> Statement:
    """Return `write` with the parameters that are named in `documents` and `texts` packed.

    A document is JSON that contains texts among other things. A text is what a document may contain as one
    string. The large texts are inserted in the same write, and so under the same fences.
    """
    found: dict[str, bytes] = {}
    packed: dict[str, object] = {}
    for names, is_document in ((documents, True), (texts, False)):
        for name in names:
            value = write.parameters.get(name)
            if isinstance(value, bytes) and (len(value) >= MIN_BYTES or is_packed(value)):
                pieces = list(_split(value, 0, found, is_document))
                header = _PACKED_PREFIX + len(value).to_bytes(_HEADER_BYTES - 1)
                packed[name] = header + msgspec.msgpack.encode(pieces)
    if not packed:
        return write
    inserts = (blob_uses.put(scope.sql, scope.id, key, body, scope.used_by) for key, body in found.items())
    return msgspec.structs.replace(
        write,
        parameters={**write.parameters, **packed},
        followed_by=tuple(each.touching(scope.id) for each in inserts),
    )


def _split(value: bytes, escapes: int, found: dict[str, bytes], is_document: bool) -> Iterator[_Piece]:
    """Cut `value` into pieces at its long JSON strings, and add the texts that they refer to to `found`.

    A text is cut only if it is little more than such strings, as a tool's arguments or an image's part may
    be. Otherwise what lies between them would be stored again in every row that contains the text.
    """
    spans = _long_strings(value) if escapes < _MAX_ESCAPES else []
    if not is_document and len(value) - sum(end - start for start, end in spans) >= MIN_BYTES:
        spans = []
    position = 0
    for start, end in spans:
        yield _piece(value[position:start], escapes, found)
        string, position = value[start:end], end
        if (text := _unescaped(string)) is None:
            yield _piece(string, escapes, found)
        else:
            yield from _split(text, escapes + 1, found, is_document=False)
    yield _piece(value[position:], escapes, found)


def _long_strings(value: bytes) -> list[tuple[int, int]]:
    """Return the spans of the long stretches of `value` that follow a quote and contain none.

    The pieces join into the same value wherever it is cut, so a span need not really be a JSON string.
    """
    unescaped_quotes_only = value.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    return [match.span(1) for match in _LONG_STRING.finditer(unescaped_quotes_only)]


def _piece(text: bytes, escapes: int, found: dict[str, bytes]) -> _Piece:
    """Return a short text inline. Add a long one to `found`, and return a reference to it."""
    if len(text) < MIN_BYTES:
        return _escaped(text, escapes)
    key = hashlib.sha256(text).hexdigest()
    found[key] = text
    return _Reference(key, escapes)


def _escaped(text: bytes, times: int) -> bytes:
    for _ in range(times):
        text = msgspec.json.encode(text.decode())[1:-1]
    return text


def _unescaped(string: bytes) -> bytes | None:
    """Return the text inside a JSON string, or None if escaping it again would give other bytes."""
    try:
        text = msgspec.json.decode(b'"%b"' % string, type=str).encode()
    except (msgspec.DecodeError, UnicodeError):
        return None
    return text if _escaped(text, 1) == string else None


def is_packed(stored: bytes | None) -> bool:
    return stored is not None and stored.startswith(_PACKED_PREFIX)


async def unpack(db: Database, scope: BlobScope, packed: Collection[bytes]) -> dict[bytes, bytes]:
    """Read the texts that the packed values refer to, and map each packed value to its original.

    Raises `MissingText` if the session has been deleted.
    """
    pieces = {each: _decode_pieces(each[_HEADER_BYTES:]) for each in packed}
    references = {piece for each in pieces.values() for piece in each if isinstance(piece, _Reference)}
    keys = {each.digest for each in references}
    texts: dict[str, bytes] = {row[0]: row[1] for row in await read_blobs(db, scope, "digest, body", keys)}
    if missing := keys - texts.keys():
        raise MissingText(min(missing), scope)
    escaped: dict[_Piece, bytes] = {each: _escaped(texts[each.digest], each.escapes) for each in references}
    return {
        value: b"".join(piece if isinstance(piece, bytes) else escaped[piece] for piece in each)
        for value, each in pieces.items()
    }


async def read_blobs(db: Database, scope: BlobScope, columns: str, keys: Collection[str]) -> list[Row]:
    """Read these SQL columns of the session's blobs that have these digests."""
    ordered = sorted(keys)
    rows: list[Row] = []
    for start in range(0, len(ordered), _DIGESTS_PER_QUERY):
        some = {f"key{index}": key for index, key in enumerate(ordered[start : start + _DIGESTS_PER_QUERY])}
        rows += await db.read(
            f"SELECT {columns} FROM session_blobs "
            f"WHERE session_id = {scope.sql} AND digest IN (:{', :'.join(some)})",
            owner=scope.id,
            **some,
        )
    return rows


def digests(stored: bytes | None) -> set[str]:
    """Return the digests of the texts that a stored value refers to."""
    pieces = _decode_pieces(stored[_HEADER_BYTES:]) if stored and is_packed(stored) else []
    return {piece.digest for piece in pieces if isinstance(piece, _Reference)}


def size_columns(column: str) -> str:
    """Return the two SQL columns that `whole_size` needs, so that the value itself is not fetched."""
    return f"LENGTH({column}), SUBSTR({column}, 1, {_HEADER_BYTES})"


def whole_size(length: int | None, header: bytes | None) -> int:
    """Return the unpacked size of a stored value, from its length and its first bytes."""
    return int.from_bytes(header[1:_HEADER_BYTES]) if header and is_packed(header) else length or 0
