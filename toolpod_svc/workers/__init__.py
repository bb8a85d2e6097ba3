"""Runs the app's tools in worker processes, so that nothing a tool does can stall or end the pod.

In the pod, `pool` chooses a worker for each call and `handle` talks to it. `template` starts the workers.
In a worker, `main` imports the app, `functions` runs each call, and `invocations` knows each kind of tool.
`messages` is what passes between them.
"""
