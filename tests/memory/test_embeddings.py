"""Search by meaning: embedding providers, their failures, and a change of model."""

import functools
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import openai
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse

from agentengine._internal.config.manifest import Embeddings
from agentengine._internal.errors import SetupError
from agentengine_testing import ScriptedProvider
from tests.memory.people import MANIFEST, Person, contents, fact, matches
from tests.support.programs import skip_unless_ci
from tests.support.stack import API_KEY, Stack, until
from toolpod_svc.embeddings import Embedder

TOPICS = [("dog", "pet"), ("tea", "drink"), ("piano", "music")]


class EmbeddingProvider(ScriptedProvider):
    """Gives each topic an axis. The model "turned" has the same axes in another order."""

    refuses = None

    async def _serve(self, scope, receive, send):
        if not scope["path"].endswith("/embeddings"):
            return await super()._serve(scope, receive, send)
        body = await Request(scope, receive).json()
        if any(
            not 0 < len(text.encode()) <= 8192 or text.startswith(self.refuses or ())
            for text in body["input"]
        ):
            refusal = {"error": {"message": f"Refused for {API_KEY}."}}
            return await JSONResponse(refusal, 400)(scope, receive, send)
        topics = TOPICS[1:] + TOPICS[:1] if body["model"] == "turned" else TOPICS
        vectors = [[3.0 * any(word in text for word in topic) for topic in topics] for text in body["input"]]
        data = [
            {"index": index, "embedding": [*each, 0 if any(each) else 1]}
            for index, each in enumerate(vectors)
        ]
        return await JSONResponse({"data": data})(scope, receive, send)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.support.stack.ScriptedProvider", EmbeddingProvider)
        manifest = MANIFEST | {"embeddings": {"provider": "openai"}}
        stack = Stack(tmp_path_factory.mktemp("app"), manifest, env="HF_HUB_OFFLINE=1")
    with stack:
        stack.embeddings = manifest["embeddings"]
        yield stack


def embed_with(stack, **embeddings):
    if stack.embeddings != embeddings:
        stack.embeddings = embeddings
        stack.write_manifest(MANIFEST | {"embeddings": embeddings})
        stack.restart("toolpod")


@pytest.fixture
def stack(started):
    started.reset()
    started.provider.refuses = None
    return started


def test_search_is_by_meaning_and_by_words_together(stack, ann, bob):
    embed_with(stack, provider="openai")
    bob(fact("x", "His dog bites."))
    saved = ann(fact("a", "Walks a dog."), fact("b", "Brews tea. " * 2000), fact("c", "Code ZX81."))
    assert [each["has_embedding"] for each in saved] == [True] * 3

    meaning, both, blank = ann("memory.search('pet')", "memory.search('pet ZX81')", "memory.search('')")
    assert [each["similarity_score"] for each in meaning] == [1, 0, 0]
    assert contents(meaning) == ["Walks a dog.", "Code ZX81.", "Brews tea. " * 2000]
    assert (matches(both), matches(blank), len(blank)) == (["Walks a dog.", "Code ZX81."], [], 3)


def test_a_provider_that_fails_loses_no_memory_and_shows_no_key(stack, ann):
    embed_with(stack, provider="openai")
    stack.provider.refuses = ("a", "dog")
    saved, found = ann(fact("a", "Walks a dog."), "memory.search('dog')")
    assert (saved["acknowledged"], saved["has_embedding"], matches(found)) == (True, False, ["Walks a dog."])
    warning = until(lambda: [line for line in stack.logs["toolpod"] if "made no vector" in line])[0]
    assert "Refused for [redacted]" in warning

    stack.provider.refuses = None
    assert matches(ann("memory.search('pet')")) == ["Walks a dog."]


def test_a_text_that_the_provider_refuses_keeps_no_other_from_its_vector(stack, ann):
    embed_with(stack, provider="openai")
    stack.provider.refuses = ("a", "b")
    saved = ann(fact("a", "Walks a dog."), fact("b", "Brews tea."))
    assert [each["has_embedding"] for each in saved] == [False, False]

    stack.provider.refuses = ("b",)
    assert matches(ann("memory.search('pet')")) == ["Walks a dog."]


def test_a_change_of_model_loses_nothing_and_never_compares_two_models_vectors(stack, ann):
    embed_with(stack, provider="openai")
    ann(fact("a", "Walks a dog."), fact("b", "Brews tea."))
    embed_with(stack, provider="openai", model="turned")

    # While the old vectors cannot be replaced, the new "drink" points just where the old "dog" does.
    stack.provider.refuses = ("a", "b")
    by_meaning, by_word = ann("memory.search('drink')", "memory.search('walking')")
    assert (matches(by_meaning), matches(by_word)) == ([], ["Walks a dog."])
    assert {each["embedding_model"] for each in ann.owned()} == {"openai:text-embedding-3-small"}

    stack.provider.refuses = None
    assert matches(ann("memory.search('drink')")) == ["Brews tea."]
    assert {each["embedding_model"] for each in ann.owned()} == {"openai:turned"}


def test_with_the_real_model_a_query_finds_a_fact_with_which_it_shares_no_word(started):
    cache = Path(os.environ.get("FASTEMBED_CACHE_PATH") or Path(tempfile.gettempdir(), "fastembed_cache"))
    if not (
        importlib.util.find_spec("fastembed") and any(cache.glob("*Xenova--all-MiniLM-L6-v2/**/model.onnx"))
    ):
        skip_unless_ci("fastembed or its model Xenova/all-MiniLM-L6-v2 is missing. Run `make embeddings`.")
    embed_with(started, provider="fastembed")
    ann = Person(started)
    facts = ["Drives a blue Volvo.", "Never eats meat or fish.", "Works night shifts as a nurse."]
    ann(*(fact(f"n{number}", text) for number, text in enumerate(facts)))

    found = ann(
        *(f"memory.search({query!r}, top_k=1)" for query in ("Which car?", "vegetarian diet", "hospital job"))
    )
    assert [contents(each) for each in found] == [[text] for text in facts]


@pytest.mark.parametrize(
    "answer",
    [
        JSONResponse({"error": {"message": "Slow down."}}, 429, {"Retry-After": "1"}),
        JSONResponse({"data": []}),
        JSONResponse({"data": [{"index": 1, "embedding": [1.0]}]}),
    ],
)
def test_a_provider_that_is_busy_or_answers_in_part_is_asked_once_and_gives_no_vector(monkeypatch, answer):
    asked = []

    class Provider(ScriptedProvider):
        async def _serve(self, scope, receive, send):
            asked.append((await Request(scope, receive).json())["input"])
            await answer(scope, receive, send)

    with Provider() as provider, openai.DefaultHttpxClient() as http:
        monkeypatch.setattr(openai, "OpenAI", functools.partial(openai.OpenAI, http_client=http))
        monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
        assert Embedder(Embeddings(provider="openai")).embed(["dog", "tea"]) == [None, None]
    assert asked == [["dog", "tea"]]


def test_a_missing_extra_or_key_is_named(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with pytest.raises(SetupError, match="with its `embeddings` extra"):
        Embedder(Embeddings(provider="fastembed"))
    with pytest.raises(SetupError, match="OPENAI_API_KEY"):
        Embedder(Embeddings(provider="openai"))
