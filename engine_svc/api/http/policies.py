"""Policies over HTTP. They have the shape of a policy file, whose model also describes them in OpenAPI."""

from typing import Annotated, Any, NotRequired, cast

from msgspec import Meta

from agentengine._internal import json_values
from agentengine._internal.http_api.schemas import Success
from agentengine.v1 import policy_service_pb2 as api
from engine_svc.api.http.requests import Given, Reading
from engine_svc.policies import document
from engine_svc.validation import MAX_POLICIES_BYTES, check_policies_size, invalid

REFERENCE = "#/components/schemas/{name}"


def _described_as(name: str) -> Meta:
    return Meta(extra_json_schema={"$ref": REFERENCE.format(name=name)})


class Policies(Success):
    guardrails: list[Annotated[dict[str, Any], _described_as("Guardrail")]]
    policies: list[Annotated[dict[str, Any], _described_as("Policy")]]
    prices: NotRequired[list[Annotated[dict[str, Any], _described_as("Price")]]]


def policies_json(policy_set: api.PolicySet) -> Policies:
    shown = document.as_json(policy_set)
    return cast(Policies, {"success": True, **shown})


def schemas() -> dict[str, Any]:
    whole = document.PolicySet.model_json_schema(ref_template=REFERENCE.format(name="{model}"))
    return {**whole.pop("$defs"), "PolicySet": whole}


def _policy_set(given: Given) -> object:
    given.body.pop("success", None)  # so that what GET gave can be sent back
    if not given.body:
        raise invalid('The body is empty. To remove every policy, send {"guardrails": [], "policies": []}.')
    return given.body


APPLY = Reading(
    _policy_set,
    body=Annotated[dict[str, Any], _described_as("PolicySet")],
    check_size=lambda text, _: check_policies_size(json_values.least_size(text, MAX_POLICIES_BYTES)),
)
