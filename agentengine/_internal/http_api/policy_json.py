"""Converts a set of policies to JSON, in the shape of a policy file."""

from typing import Any

from google.protobuf import json_format

from agentengine.v1 import policy_service_pb2 as api


def is_allow_list(policy_type: str) -> bool:
    return policy_type.startswith("AUTHORIZED_")


def policies_json(message: api.PolicySet) -> dict[str, Any]:
    result: dict[str, Any] = {"guardrails": [], "policies": []} | json_format.MessageToDict(
        message, preserving_proto_field_name=True
    )
    for policy, entry in zip(message.policies, result["policies"], strict=True):
        # Protobuf's JSON writes a 64-bit integer as a string, and omits an empty list.
        if policy.HasField("int_value"):
            entry["int_value"] = policy.int_value
        if is_allow_list(policy.type):
            entry["string_list"] = list(policy.string_list)
    return result
