"""The engine's APIs.

`grpc` and `http` are thin layers over the same operations, and both are built from the table in `endpoints`.
`protocols` adapts OpenAI's protocols and AG-UI. `internal` serves runtimes, tool pods and other engines.
"""
