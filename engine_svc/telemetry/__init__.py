"""The engine's spans and metrics.

observer.py is the entry point for an executor. Spans have message content only if the operator has it
captured: turn_trace.py then adds it, after redaction.py has removed what must not be shown.
"""
