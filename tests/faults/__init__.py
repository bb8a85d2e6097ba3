"""Fault tests. Traffic, faults and checkers know nothing of each other; `driver` puts them together.

`system` describes the cluster, `faults` the faults, `bad_code` the bad turns, and `traffic` the clients.
`checkers` has a checker for each guarantee, and `corruptions` edits reports to show that each one can fail.

The seed fixes the order of the faults and each client's choices, but not the timing. So a run saves its logs
and a report.json, which `--check` reads again.
"""
