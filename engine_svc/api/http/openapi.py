"""Builds the OpenAPI description from the table of endpoints, and the types that serve the requests."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, get_type_hints

import msgspec

from agentengine._internal.http_api.schemas import TurnedAway
from agentengine._internal.http_api.serializers import Json
from engine_svc.api.endpoints import Endpoint
from engine_svc.api.errors import HEADERS, STATUSES
from engine_svc.api.http import policies
from engine_svc.api.http.request_specs import PARAMETERS, path_parameters

_TEXT = {"type": "string"}
_ID_HEADERS = {name: {"schema": _TEXT} for name in ("X-Session-ID", "X-Execution-ID")}
_ERROR_STATUSES = sorted({status for status, _ in STATUSES.values()})
_HEALTH = {"type": "object", "properties": {"status": _TEXT, "reason": _TEXT}, "required": ["status"]}


def describe(table: Sequence[Endpoint], tokens_required: bool) -> Json:
    return _DocumentBuilder().build(table, tokens_required)


class _DocumentBuilder:
    """Builds the OpenAPI document, and collects the named schemas that it refers to."""

    def __init__(self) -> None:
        self._schemas = policies.schemas()

    def build(self, table: Sequence[Endpoint], tokens_required: bool) -> Json:
        paths: dict[str, Json] = {}
        for endpoint in table:
            for index, route in enumerate(endpoint.routes):
                verb, path = route.split()
                operation = self._operation(endpoint, verb, path)
                operation["operationId"] = endpoint.rpc + ("InWorkspace" if index else "")
                paths.setdefault(re.sub(r":\w+\}", "}", path), {})[verb.lower()] = operation
        paths["/healthz"] = _probe("Healthz", "Whether the engine is alive.", 200)
        paths["/readyz"] = _probe("Readyz", "Whether the engine can take requests.", 200, 503)
        error_responses = {f"TurnedAway{status}": self._error_response(status) for status in _ERROR_STATUSES}
        return {
            "openapi": "3.1.0",
            "info": {"title": "Open Agent Engine", "version": version("open-agent-engine")},
            "security": [{"bearer": []}] if tokens_required else [{"bearer": []}, {}],
            "paths": paths,
            "components": {
                "schemas": self._schemas,
                "responses": error_responses,
                "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            },
        }

    def _schema(self, kind: Any) -> Json:
        """Return a type's schema, and add the named types in it to the document's components."""
        (schema,), named = msgspec.json.schema_components([kind], ref_template=policies.REFERENCE)
        self._schemas |= named
        return schema

    def _operation(self, endpoint: Endpoint, verb: str, path: str) -> Json:
        spec, requirement = endpoint.request_spec(verb, path), endpoint.requirement
        locations = {
            "path": {name: PARAMETERS.get(name, str) for name in path_parameters(path)},
            "query": {each.name: each.type for each in msgspec.structs.fields(spec.query)},
            "header": spec.headers,
        }
        limit = ", on a token that is not limited to some apps" if requirement.whole_project else ""
        operation: Json = {
            "summary": endpoint.summary,
            "description": endpoint.needs
            or f"Needs the permission {' or '.join(requirement.any_of)}{limit}.",
            "tags": [endpoint.method.containing_service.name],
            "parameters": [
                {"name": name, "in": location, "required": location == "path", "schema": self._schema(kind)}
                for location, parameters in locations.items()
                for name, kind in parameters.items()
            ],
            "responses": {
                "200": self._response(endpoint),
                **{
                    str(status): {"$ref": f"#/components/responses/TurnedAway{status}"}
                    for status in _ERROR_STATUSES
                },
            },
        }
        if spec.body:
            operation["requestBody"] = {
                "required": spec.body_required,
                **_json_content(self._schema(spec.body)),
            }
        return operation

    def _response(self, endpoint: Endpoint) -> Json:
        schema = self._schema(get_type_hints(endpoint.to_json)["return"])
        if not endpoint.method.server_streaming:
            return {"description": "Done. A turn that failed is answered here too.", **_json_content(schema)}
        event = {
            "type": "object",
            "properties": {
                "id": _TEXT | {"description": "The cursor, for Last-Event-ID."},
                "data": _TEXT | {"contentMediaType": "application/json", "contentSchema": schema},
            },
            "required": ["id", "data"],
        }
        return {
            "description": "Server-sent events. The schema describes one, and the last is done or error.",
            "headers": _ID_HEADERS,
            "content": {"text/event-stream": {"schema": event}},
        }

    def _error_response(self, status: int) -> Json:
        codes = [code for code, (its_status, _) in STATUSES.items() if its_status == status]
        headers = {
            name: {"required": True, "schema": _TEXT} for code in codes for name in HEADERS.get(code, ())
        }
        return {
            "description": ", ".join(codes),
            "headers": headers,
            **_json_content(self._schema(TurnedAway)),
        }


def _json_content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _probe(name: str, summary: str, *statuses: int) -> Json:
    responses = {
        str(status): {"description": "Yes." if status == 200 else "No.", **_json_content(_HEALTH)}
        for status in statuses
    }
    return {"get": {"operationId": name, "summary": summary, "security": [], "responses": responses}}
