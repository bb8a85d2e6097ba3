"""A client of `/v1/responses`, which checks the order of a stream's events as well as their types."""

import itertools
import uuid

from openai.types.responses import Response

from tests.protocols.helpers import openai_client


class Responder:
    """Each one is a user of its own, since tests share a store."""

    def __init__(self, stack, stream=False, client=None):
        self.api = (client or openai_client(stack)).responses
        self.options = {"model": "shop", "user": uuid.uuid4().hex}
        self._streams = stream

    def create(self, input, after=None, **options):
        options = self.options | {"input": input} | options
        if after:
            options["previous_response_id"] = after.id
        if not self._streams:
            return self.api.create(**options)
        with self.api.stream(**options) as stream:
            self.events = list(stream)
            final = Response.model_validate(stream.get_final_response().to_dict(warnings=False))
        check_numbers(self.events)
        assert text_of(self.events) == final.output_text
        return final

    def start(self, input, **options):
        """The events of a new response, as they come."""
        return self.api.create(input=input, stream=True, **self.options | options)

    def answer(self, response, approve=True, **fields):
        return self.create(answers(response, approve, **fields), response)

    def resume(self, response_id, event):
        return self.api.retrieve(response_id, stream=True, starting_after=event.sequence_number)


def answers(response, approve=True, **fields):
    return [
        {"type": "mcp_approval_response", "approval_request_id": item.id, "approve": approve, **fields}
        for item in response.output
        if item.type == "mcp_approval_request"
    ]


def check_numbers(events):
    numbers = [event.sequence_number for event in events]
    assert numbers[0] == 0
    assert all(first < second < 2**53 for first, second in itertools.pairwise(numbers))


def text_of(events, kind="output_text"):
    return "".join(event.delta for event in events if event.type == f"response.{kind}.delta")


def read_text(stream, text, kind="output_text"):
    """The events until the text has come."""
    events = []
    while text_of(events, kind) != text:
        events.append(next(stream))
    return events


def types(response):
    return [item.type for item in response.output]


def output_of(response):
    """Without what the `stream` helper adds."""
    return [item.to_dict(exclude_none=True) for item in response.output]
