"""Helpers that make memory calls as a user, from a tool of tests/memory/app.py."""

import json
import uuid

from agentengine_testing import Call
from tests.support.stack import outputs

MANIFEST = {"entrypoint": "tests.memory.app:app", "memory": True}


class Person:
    """Each call is a turn in a new session, whose tool evaluates the expressions as this user."""

    def __init__(self, stack, user_id=None):
        self.stack = stack
        self.id = f"user-{uuid.uuid4().hex}" if user_id is None else user_id

    def __call__(self, *expressions, tool="run", **body):
        self.stack.script(Call(tool, {"expressions": expressions}), "Done.")
        self.turn = self.stack.invoke(user_id=self.id, **body)
        assert self.turn["status"] == "completed", self.turn
        results = json.loads(outputs(self.stack.requests[-1])[-1])
        return results if len(expressions) > 1 else results[0]

    def begin(self, *expressions):
        self.stack.script(Call("run", {"expressions": expressions}), "Done.")
        return self.stack.invoke(user_id=self.id, wait=False)

    def owned(self):
        return self.stack.get("/api/v1/memories", user_id=self.id, limit=1000)["memories"]


def fact(label, text, **more):
    return f"memory.save_semantic(**{ {'label': label, 'text': text, **more}!r})"


def contents(chunks):
    return [each["content"] for each in chunks]


def matches(chunks):
    """The contents of the results that match the query. The others have a score of 0."""
    return contents(each for each in chunks if each["similarity_score"])
