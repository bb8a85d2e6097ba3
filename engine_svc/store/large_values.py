"""Stores each large text once in its session, however many rows carry it.

A value that holds one is stored packed: the byte 0xFF, the value's whole size, and a MessagePack list of its
pieces. A piece is either bytes, or a reference to a text in `session_blobs`. No UTF-8 begins with 0xFF, so
any other value, such as each one of the first release, stands for itself.

A text is stored without JSON's escapes, so that a tool's result and the JSON string that carries it to a
model are the same text. The rest of the engine sees only whole values.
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

_MARK = b"\xff"
_HEADER_BYTES = 9
_LONG_STRING = re.compile(rb'"([^"]{%d,})' % MIN_BYTES)


class _Reference(NamedTuple):
    # The whole SHA-256, which cannot be the shorter key of a spec or a run context in the same table.
    digest: str
    # How many JSON strings the text is inside, and so how often it is escaped.
    escapes: int


_Piece = bytes | _Reference
_decode_pieces = msgspec.msgpack.Decoder(list[_Piece]).decode


class Owner(NamedTuple):
    """The session that owns a row's texts, as an SQL expression and the value of its `:owner`."""

    sql: str
    id: str
    # What the row belongs to; see blob_uses.py.
    used_by: str


def of_session(session_id: str, used_by: str = blob_uses.CONVERSATION) -> Owner:
    return Owner(":owner", session_id, used_by)


def of_execution(execution_id: str) -> Owner:
    return Owner("(SELECT session_id FROM executions WHERE id = :owner)", execution_id, execution_id)


class MissingText(Exception):
    """A packed value refers to a text that its session does not have."""

    def __init__(self, key: str, owner: Owner) -> None:
        super().__init__(
            f"The table session_blobs lacks the text {key}, which {owner.id} refers to. "
            "Delete that session, or restore the store from a backup."
        )
        self.reference = key, owner


def pack(write: Statement, owner: Owner, documents: Iterable[str], texts: Iterable[str] = ()) -> Statement:
    """`write` with these parameters packed. Their texts are stored with it, and so under the same fences.

    A document is JSON that carries texts among other things. A text is what a document may carry as a string.
    """
    found: dict[str, bytes] = {}
    packed: dict[str, object] = {}
    for names, is_document in ((documents, True), (texts, False)):
        for name in names:
            value = write.parameters.get(name)
            if isinstance(value, bytes) and (len(value) >= MIN_BYTES or is_packed(value)):
                pieces = list(_split(value, 0, found, is_document))
                header = _MARK + len(value).to_bytes(_HEADER_BYTES - 1)
                packed[name] = header + msgspec.msgpack.encode(pieces)
    if not packed:
        return write
    inserts = (blob_uses.put(owner.sql, owner.id, key, body, owner.used_by) for key, body in found.items())
    return msgspec.structs.replace(
        write,
        parameters={**write.parameters, **packed},
        followed_by=tuple(each.touching(owner.id) for each in inserts),
    )


def _split(value: bytes, escapes: int, found: dict[str, bytes], is_document: bool) -> Iterator[_Piece]:
    """Cut `value` at its long JSON strings, and add each text that a piece refers to to `found`.

    A text is cut only if it is little more than such strings, as a tool's arguments or an image's part may
    be. Otherwise what lies between them would be stored again in every place that carries the text.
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
    """The long runs that follow a quote. Any cut gives the value back, so a run need not be a string."""
    unescaped_quotes_only = value.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    return [match.span(1) for match in _LONG_STRING.finditer(unescaped_quotes_only)]


def _piece(text: bytes, escapes: int, found: dict[str, bytes]) -> _Piece:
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
    """The text inside a JSON string. None unless escaping it again gives the same bytes."""
    try:
        text = msgspec.json.decode(b'"%b"' % string, type=str).encode()
    except (msgspec.DecodeError, UnicodeError):
        return None
    return text if _escaped(text, 1) == string else None


def is_packed(stored: bytes | None) -> bool:
    return stored is not None and stored.startswith(_MARK)


async def unpack(db: Database, owner: Owner, packed: Collection[bytes]) -> dict[bytes, bytes]:
    """The whole value for each packed one. Raises `MissingText` if the session has been deleted."""
    pieces = {each: _decode_pieces(each[_HEADER_BYTES:]) for each in packed}
    references = {piece for each in pieces.values() for piece in each if isinstance(piece, _Reference)}
    keys = {each.digest for each in references}
    texts: dict[str, bytes] = {row[0]: row[1] for row in await read_blobs(db, owner, "digest, body", keys)}
    if missing := keys - texts.keys():
        raise MissingText(min(missing), owner)
    written: dict[_Piece, bytes] = {each: _escaped(texts[each.digest], each.escapes) for each in references}
    return {
        value: b"".join(piece if isinstance(piece, bytes) else written[piece] for piece in each)
        for value, each in pieces.items()
    }


async def read_blobs(db: Database, owner: Owner, columns: str, keys: Collection[str]) -> list[Row]:
    """These columns of the session's blobs with these keys."""
    ordered = sorted(keys)
    rows: list[Row] = []
    for start in range(0, len(ordered), _DIGESTS_PER_QUERY):
        some = {f"key{index}": key for index, key in enumerate(ordered[start : start + _DIGESTS_PER_QUERY])}
        rows += await db.read(
            f"SELECT {columns} FROM session_blobs "
            f"WHERE session_id = {owner.sql} AND digest IN (:{', :'.join(some)})",
            owner=owner.id,
            **some,
        )
    return rows


def digests(stored: bytes | None) -> set[str]:
    """The keys of the texts that a stored value refers to."""
    pieces = _decode_pieces(stored[_HEADER_BYTES:]) if stored and is_packed(stored) else []
    return {piece.digest for piece in pieces if isinstance(piece, _Reference)}


def size_columns(column: str) -> str:
    """The two SQL columns from which `whole_size` tells a value's size, without the value being fetched."""
    return f"LENGTH({column}), SUBSTR({column}, 1, {_HEADER_BYTES})"


def whole_size(length: int | None, header: bytes | None) -> int:
    return int.from_bytes(header[1:_HEADER_BYTES]) if header and is_packed(header) else length or 0
