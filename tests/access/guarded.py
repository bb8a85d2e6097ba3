"""A stack whose engine needs tokens, and one way to call any operation on either API."""

import contextlib
import json
import re
from typing import NamedTuple

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

import agentengine.v1.memory_service_pb2
import agentengine.v1.policy_service_pb2
import agentengine.v1.usage_service_pb2
import agentengine.v1.webhook_service_pb2  # noqa: F401
from engine_svc.access import token_file
from tests.support.stack import Stack, until

# Each holder's permissions and apps. The stack's app is shop.
HOLDERS = {
    "admin": (["admin"], []),
    "invoke": (["invoke"], []),
    "approve": (["approve"], []),
    "review": (["review"], []),
    "audit": (["audit"], []),
    "backend": (["invoke", "approve", "review"], []),
    "shop-admin": (["admin"], ["shop"]),
    "bank-admin": (["admin"], ["bank"]),
    "two-apps": (["invoke"], ["bank", "shop"]),
}
SERVICES = [f"agentengine.v1.{name}Service" for name in ("Agent", "Memory", "Policy", "Usage", "Webhook")]
METHODS = {
    method.name: method
    for service in SERVICES
    for method in descriptor_pool.Default().FindServiceByName(service).methods
}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


class Outcome(NamedTuple):
    # OK, or the code that the request was rejected with.
    code: str
    text: str

    @property
    def json(self):
        assert self.code == "OK", self.text
        return json.loads(self.text)


class GuardedStack(Stack):
    """Its own HTTP client is an admin."""

    def __init__(self, folder):
        self.token_file = folder / "clients.yaml"
        self.tokens = {name: token_file.add(self.token_file, name, *has) for name, has in HOLDERS.items()}
        super().__init__(folder, tokens=self.token_file)
        self.http.headers.update(bearer(self.tokens["admin"]))

    @contextlib.contextmanager
    def engine_alone(self):
        with self._exit, contextlib.closing(self.services):
            self.services.start("engine")
            until(self.services.is_ready)
            yield

    def documented_routes(self):
        """Each as its RPC, method and path."""
        return [
            (operation["operationId"].removesuffix("InWorkspace"), verb.upper(), path)
            for path, operations in self.get("/openapi.json")["paths"].items()
            for verb, operation in operations.items()
        ]

    def send(self, headers, verb, path, body=None, **query):
        request = self.http.build_request(verb, path, json=body, params=query)
        del request.headers["authorization"]
        request.headers.update(headers)
        response = self.http.send(request)
        return Outcome("OK" if response.status_code == 200 else response.json()["code"], response.text)

    def send_as(self, holder, *request, **query):
        return self.send(bearer(self.tokens[holder]), *request, **query)

    def call(self, headers, rpc, fields):
        """Fields that the RPC's request lacks are left out."""
        method = METHODS[rpc]
        request = message_factory.GetMessageClass(method.input_type)()
        json_format.ParseDict(fields, request, ignore_unknown_fields=True)
        return self.call_with_bytes(headers, rpc, request.SerializeToString())

    def call_with_bytes(self, headers, rpc, request):
        method = METHODS[rpc]
        send = self.channel.unary_stream(
            f"/{method.containing_service.full_name}/{rpc}",
            response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
        )
        try:
            responses = list(send(request, metadata=list(headers.items())))
        except grpc.RpcError as error:
            return Outcome(code_of(error), error.details())
        return Outcome("OK", json_format.MessageToJson(responses[-1], preserving_proto_field_name=True))

    def every_way(self, rpc, fields, **query):
        """For the RPC and each of its routes, a function from headers to the outcome."""
        ways = {"gRPC": lambda headers: self.call(headers, rpc, fields)}
        for name, verb, template in self.documented_routes():
            if name == rpc:
                path = re.sub(r"\{(\w+)\}", lambda found: fields[found[1]], template)
                body = fields if verb in ("POST", "PUT") else None
                ways[f"{verb} {template}"] = lambda headers, request=(verb, path, body): self.send(
                    headers, *request, **query
                )
        return ways


def code_of(error):
    info, status = ErrorInfo(), rpc_status.from_call(error)
    assert status, error
    status.details[0].Unpack(info)
    return info.reason
