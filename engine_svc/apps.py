"""The apps that this engine serves: one that its flags give, or any number that --config lists."""

import asyncio
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from agentengine._internal.config.manifest import Label
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.config.yaml_files import YamlFile
from agentengine._internal.errors import RequestCode, RequestError, SetupError
from agentengine._internal.rpc.service_tokens import ServiceKey
from agentengine._internal.rpc.tls import Tls
from engine_svc.backend import Backend

_NAME_WAIT_SECONDS = 30


class _Targets(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)
    runtime: Annotated[Label, Field(min_length=1)]
    toolpod: Annotated[Label, Field(min_length=1)]


class _Config(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)
    apps: dict[Label, _Targets] = {}


def read_config(path: Path) -> dict[str, _Targets]:
    file = YamlFile(path)
    config = file.validate_known(_Config)
    # Validation treats an empty section as absent, which here would silently drop an app.
    listed = (file.contents or {}).get("apps") or {}
    if empty := [name for name, targets in listed.items() if not any((targets or {}).values())]:
        raise SetupError(f"{file.where(['apps', str(empty[0])])} is empty. Give its runtime and toolpod.")
    return config.apps


class Apps:
    """Holds a `Backend` for each app, and finds the right one for a request or an execution."""

    def __init__(self, settings: EngineSettings, tls: Tls, key: ServiceKey | None) -> None:
        self._name_wait_seconds = min(_NAME_WAIT_SECONDS, settings.runtime_wait_seconds)
        # The one app of an engine that has no --config.
        self.only: Backend | None = None
        self._listed: dict[str, Backend] = {}
        if settings.config:
            for name, targets in read_config(Path(settings.config)).items():
                self._listed[name] = Backend(name, targets.runtime, targets.toolpod, tls, key)
        else:
            self.only = Backend("", settings.runtime, settings.toolpod, tls, key)
        self._backends = [self.only] if self.only else list(self._listed.values())

    def served(self) -> Mapping[str, Backend]:
        """Return the backends by app name. The only app is missing until a runtime has given its name."""
        return {self.only.app: self.only} if self.only and self.only.app else self._listed

    def backend_for_execution(self, app: str) -> Backend | None:
        """Return the backend that runs a stored execution of `app`.

        Without --config that is always the only backend, whose name may not be known yet.
        """
        return self.only or self._listed.get(app)

    async def backend_for_request(self, name: str) -> Backend:
        """Return the backend of the app that a request names. The name may be empty if there is one app."""
        if self.only and not self.only.named.is_set():
            await self._wait_for_a_runtime(self.only, self.only.named.wait())
        served = self.served()
        if name in served:
            return served[name]
        if name or not served:
            raise not_served(name)
        if len(served) > 1:
            raise RequestError(
                RequestCode.INVALID_REQUEST,
                "The request names no app, and this engine has several. Give app.",
            )
        return self._backends[0]

    async def is_workflow(self, name: str) -> bool:
        backend = await self.backend_for_request(name)
        if not backend.description.is_workflow:
            # Only a runtime that is up can say no, because a deploy may be changing the entrypoint.
            await self._wait_for_a_runtime(backend, backend.describe_when_up())
        return backend.description.is_workflow

    async def _wait_for_a_runtime(self, backend: Backend, answer: Awaitable[object]) -> None:
        try:
            await asyncio.wait_for(answer, self._name_wait_seconds)
        except TimeoutError:
            raise RequestError(
                RequestCode.OVERLOADED,
                f"No runtime is up at {backend.runtime_target}{backend.fault}. "
                "Start the app's runtime and tool pod.",
            ) from None

    async def run_describe_loops(self) -> None:
        """Refresh every app's description, until cancelled."""
        await asyncio.gather(*(backend.run_describe_loop() for backend in self._backends))

    async def aclose(self) -> None:
        for backend in self._backends:
            await backend.aclose()


def not_served(name: str) -> RequestError:
    return RequestError(
        RequestCode.NOT_FOUND,
        f"This engine has no app {name[:100]!r}. Check the name, or add the app to --config.",
    )
