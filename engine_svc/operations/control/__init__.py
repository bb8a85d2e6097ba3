"""The operations that change a turn: start, resume, answer, signal, retry and cancel."""
