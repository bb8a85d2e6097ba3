"""Extracts the data of server-sent events. Other fields are skipped for speed, as each token is an event."""

_LINE_BREAKS = (b"\n", b"\r")


class EventDecoder:
    """An incremental parser of an event stream.

    It follows https://html.spec.whatwg.org/multipage/server-sent-events.html#parsing-an-event-stream.
    """

    def __init__(self) -> None:
        # The pieces of a line that has not ended, and the data lines of an event that has not.
        self._pieces: list[bytes] = []
        self._data: list[bytes] = []
        self._ended_in_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that this chunk completes."""
        if not chunk:
            return []
        chunk, self._ended_in_cr = chunk.removeprefix(b"\n" * self._ended_in_cr), chunk.endswith(b"\r")
        lines = chunk.splitlines()
        unended = [lines.pop()] if lines and not chunk.endswith(_LINE_BREAKS) else []
        if lines and self._pieces:
            lines[0], self._pieces = b"".join([*self._pieces, lines[0]]), []
        self._pieces += unended
        events, data = [], self._data
        for line in lines:
            if not line:
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            elif line[:5] == b"data:":
                data.append(line[5:].removeprefix(b" "))
        return events
