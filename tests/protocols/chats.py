"""A chat client as front ends write them: it keeps the messages, and sends them all each time."""

import uuid

from tests.protocols.helpers import openai_client


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


class Chat:
    """Each one is a user of its own unless it is told otherwise, since tests share a store."""

    def __init__(self, stack, client=None, **options):
        self.client = client or openai_client(stack)
        self.options = {"model": "shop", "user": uuid.uuid4().hex} | options
        self.messages = []

    def say(self, text, **options):
        self.messages.append(user(text))
        return self.send(**options)

    def regenerate(self, **options):
        self.messages.pop()
        return self.send(**options)

    def send(self, **options):
        self.response = self.client.chat.completions.with_raw_response.create(
            messages=self.messages, **self.options | options
        )
        self.session_id = self.response.headers["X-Session-ID"]
        self.execution_id = self.response.headers["X-Execution-ID"]
        if (self.options | options).get("stream"):
            self.chunks = []
            for chunk in self.response.parse():
                self.chunks.append(chunk)
            text = self.streamed
        else:
            self.completion = self.response.parse()
            text = self.completion.choices[0].message.content
        self.messages.append(assistant(text))
        return text

    @property
    def streamed(self):
        return "".join(choice.delta.content or "" for chunk in self.chunks for choice in chunk.choices)


def said_to_model(request):
    """A provider's request as short strings: each message's text, each call's name, and each result."""
    shown = []
    for item in request.body["input"]:
        text = item.get("content") or item.get("name") or item.get("output")
        shown.append(text if isinstance(text, str) else "".join(part.get("text", "") for part in text))
    return shown


def answer_open_wait(stack, execution_id, **answer):
    (wait,) = stack.execution(execution_id)["interrupts"]
    return stack.post(f"/api/v1/executions/{execution_id}/interrupts/{wait['id']}", **answer)
