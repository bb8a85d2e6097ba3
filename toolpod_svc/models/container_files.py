"""Fetches the files that a response cites from the provider's containers, which expire within minutes."""

import asyncio
import base64
from collections.abc import Callable

from agents import ModelSettings
from openai import AsyncOpenAI

from agentengine._internal import media
from agentengine._internal.items import Item
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models import failures
from toolpod_svc.models.failures import ProviderError

FETCH_SECONDS = 60


def citations(response: list[Item]) -> list[Item]:
    """Return one citation for each container file that the response cites."""
    parts = (part for item in response if item["type"] == "message" for part in item["content"])
    cited = (each for part in parts for each in part.get("annotations") or ())
    files = (
        each for each in cited if isinstance(each, dict) and each.get("type") == "container_file_citation"
    )
    return list({str(each.get("file_id")): each for each in files}.values())


async def fetch(
    cited: list[Item],
    client: AsyncOpenAI | None,
    settings: ModelSettings,
    max_bytes: int,
    redact: Callable[[str], str],
) -> ModelOutput:
    """Return the files that could be fetched, and a note on each other one.

    A failure does not fail the call.
    """
    found, deadline = ModelOutput(), asyncio.get_running_loop().time() + FETCH_SECONDS
    for citation in cited:
        try:
            async with asyncio.timeout_at(deadline):
                url = found.files[citation["file_id"]] = await _data_url(
                    citation, client, settings, max_bytes
                )
            max_bytes -= len(url)
            continue
        except TimeoutError:
            reason = f"The response's files took more than {FETCH_SECONDS:g} s."
        except Exception as error:
            reason = str(failures.from_exception(error))
        name = citation.get("filename") or citation.get("file_id")
        found.notes.append(redact(f"The file {name!r} was not fetched. {reason}"))
    return found


async def _data_url(
    citation: Item, client: AsyncOpenAI | None, settings: ModelSettings, max_bytes: int
) -> str:
    """Download a cited file as a data URL of at most `max_bytes`."""
    if client is None:
        raise ProviderError("Only the SDK's OpenAI models have a client that can fetch it.")
    media_type = media.type_by_name(citation.get("filename") or "")
    start, content = f"data:{media_type};base64,", bytearray()
    room = (max_bytes - len(start)) // 4 * 3
    async with client.containers.files.content.with_streaming_response.retrieve(
        citation["file_id"],
        container_id=citation["container_id"],
        extra_headers=settings.extra_headers,
        extra_query=settings.extra_query,
    ) as answer:
        async for chunk in answer.iter_bytes():
            content += chunk
            if len(content) > room:
                break
    if len(content) > room:
        raise ProviderError(f"In base64 it is larger than the {max_bytes} bytes that are left for files.")
    return start + base64.b64encode(content).decode()
