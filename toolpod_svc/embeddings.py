"""Turns text into vectors, with a provider's embeddings API or a local model."""

import logging
import math
import os
import struct
from collections.abc import Callable, Iterable, Sequence

import openai

from agentengine._internal.config.manifest import Embeddings
from agentengine._internal.errors import SetupError, describe
from agentengine._internal.memory_requests import Embedding
from agentengine._internal.redaction import without_secrets

log = logging.getLogger(__name__)

_MINILM = "Xenova/all-MiniLM-L6-v2"
_DEFAULT_MODELS = {"openai": "text-embedding-3-small", "fastembed": _MINILM}
# OpenAI rejects an input of more than 8,192 tokens, and a token is at least one byte.
_MAX_TEXT_BYTES = 8000
_PROVIDER_SECONDS = 20.0

EmbedFunction = Callable[[list[str]], Iterable[Sequence[float]]]


class Embedder:
    """Computes the embeddings of memories and queries, with the model that agent.yaml names."""

    def __init__(self, settings: Embeddings) -> None:
        """Set up the model. A local one is loaded, and may be downloaded. Raises `SetupError`."""
        model = settings.model or _DEFAULT_MODELS[settings.provider]
        self.name = f"{settings.provider}:{model}"
        try:
            self._model = _local_model(model) if settings.provider == "fastembed" else _provider_model(model)
        except ModuleNotFoundError:
            raise SetupError(
                "agent.yaml: embeddings.provider is fastembed, which is not installed. "
                "Install open-agent-engine with its `embeddings` extra, or run `pip install fastembed`."
            ) from None
        except Exception as error:
            cause = without_secrets(describe(error)).rstrip(".")
            raise SetupError(
                f"agent.yaml: embeddings cannot use {self.name}: {cause}. "
                "Check embeddings.model, and that the tool pod has its key or can download it."
            ) from None

    def embed(self, texts: Sequence[str]) -> list[Embedding | None]:
        """Return each text's embedding, or None if the model fails on it. Search then uses only its words."""
        truncated = [text.encode()[:_MAX_TEXT_BYTES].decode(errors="ignore") for text in texts]
        try:
            vectors = zip(truncated, self._model(truncated), strict=True)
            return [Embedding(self.name, _pack_normalized(vector)) for _, vector in vectors]
        except Exception as error:
            if len(texts) > 1 and _may_be_caused_by_one_text(error):
                return [self.embed([text])[0] for text in texts]
            log.warning(
                "%s made no vector, so only words are used: %s", self.name, without_secrets(describe(error))
            )
            return [None] * len(texts)


def _may_be_caused_by_one_text(error: Exception) -> bool:
    """Whether one text that is too long may explain the error. Servers give several statuses, even 500."""
    return isinstance(error, openai.APIStatusError) and error.status_code in (400, 413, 422, 500)


def _pack_normalized(vector: Sequence[float]) -> bytes:
    """Scale the vector to length 1, and pack it as little-endian 32-bit floats."""
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ValueError("the vector has no direction")
    return struct.pack(f"<{len(vector)}f", *(each / length for each in vector))


def _provider_model(name: str) -> EmbedFunction:
    # The client does not retry. That could hold a tool for minutes, and a later search adds a missing vector.
    client = openai.OpenAI(timeout=_PROVIDER_SECONDS, max_retries=0)

    def embed(texts: list[str]) -> list[list[float]]:
        data = client.embeddings.create(model=name, input=texts, encoding_format="float").data
        return [each.embedding for each in sorted(data, key=lambda each: each.index or 0)]

    return embed


def _local_model(name: str) -> EmbedFunction:
    # The libraries read these variables on import. They are imported late, to spare other apps the memory.
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if name == _MINILM and all(each["model"] != name for each in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(
            model=name, pooling=PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=384
        )
    model = TextEmbedding(name)
    return lambda texts: [vector.tolist() for vector in model.embed(texts)]
