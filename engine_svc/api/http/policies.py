"""The request and response of the policy routes.

Both have the shape of a policy file, so that file's model also gives their schemas in OpenAPI.
"""

from typing import Annotated, Any, NotRequired, cast

from msgspec import Meta

from agentengine._internal import json_values
from agentengine._internal.http_api.schemas import Success
from agentengine.v1 import policy_service_pb2 as api
from engine_svc.api.http.request_specs import ParsedRequest, RequestSpec
from engine_svc.policies import document
from engine_svc.validation import MAX_POLICIES_BYTES, check_policies_size, invalid

REFERENCE = "#/components/schemas/{name}"


def _schema_ref(name: str) -> Meta:
    return Meta(extra_json_schema={"$ref": REFERENCE.format(name=name)})


class Policies(Success):
    guardrails: list[Annotated[dict[str, Any], _schema_ref("Guardrail")]]
    policies: list[Annotated[dict[str, Any], _schema_ref("Policy")]]
    prices: NotRequired[list[Annotated[dict[str, Any], _schema_ref("Price")]]]


def policies_json(policy_set: api.PolicySet) -> Policies:
    content = document.as_json(policy_set)
    return cast(Policies, {"success": True, **content})


def schemas() -> dict[str, Any]:
    """Return the JSON schemas of a policy set and of its parts, by name."""
    schema = document.PolicySet.model_json_schema(ref_template=REFERENCE.format(name="{model}"))
    return {**schema.pop("$defs"), "PolicySet": schema}


def _policy_set(request: ParsedRequest) -> object:
    request.body.pop("success", None)  # The response of a GET can then be sent back as it is.
    if not request.body:
        raise invalid('The body is empty. To remove every policy, send {"guardrails": [], "policies": []}.')
    return request.body


APPLY = RequestSpec(
    _policy_set,
    body=Annotated[dict[str, Any], _schema_ref("PolicySet")],
    check_size=lambda text, _: check_policies_size(json_values.least_size(text, MAX_POLICIES_BYTES)),
)
