"""The project's policies: guardrails on text, allow-lists, budgets and prices.

document.py validates a set of policies, in_force.py stores it, and rules.py compiles it for one app.
enforcer.py applies it to an execution's calls, using screening.py for guardrails and budgets.py for limits.
"""
