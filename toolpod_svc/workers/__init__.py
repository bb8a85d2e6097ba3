"""Runs the app's tools in worker processes, so that nothing a tool does can stall or end the pod.

In the pod, `pool` chooses a worker for each call and talks to it, and `template` starts the workers. In a
worker, `main` imports the app and runs each call, and `invocations` knows how to call each kind of tool.
`messages` defines what passes between the two processes.
"""
