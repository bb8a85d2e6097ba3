"""Reads and replaces the project's policies."""

import asyncio

import msgspec
from google.protobuf import json_format

from agentengine._internal.config.settings import EngineSettings
from agentengine.v1 import policy_service_pb2 as api
from engine_svc.policies import document, in_force
from engine_svc.store.database import Database
from engine_svc.validation import check_policies_size, check_portable


class Policies:
    """Serves the API's requests for the set of policies that is in force."""

    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self._db, self._settings = db, settings

    async def get(self) -> api.PolicySet:
        body = await in_force.read_json(self._db, await in_force.current_digest(self._db))
        return json_format.Parse(body, api.PolicySet())

    async def apply(self, policy_file: object) -> api.PolicySet:
        """Validate a set of policies and put it in force. `policy_file` is the parsed JSON of one."""
        check_portable("The set of policies", policy_file, self._settings)
        check_policies_size(len(msgspec.json.encode(policy_file)))
        policies = await asyncio.to_thread(document.from_json, policy_file)
        await in_force.apply(self._db, policies)
        return policies.message()
