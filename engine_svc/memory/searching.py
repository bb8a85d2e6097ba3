"""Searches one user's memories, by their words and by their meaning."""

import asyncio
import heapq
from itertools import islice

from agentengine._internal.memory_requests import Embedding, Found, Search
from engine_svc.memory import ranking
from engine_svc.store.memory_reads import VisibleMemories
from engine_svc.store.words import query_words


async def search(visible: VisibleMemories, request: Search) -> list[Found]:
    """The matches, best first, and then the other memories, newest first and with a score of 0.

    Apps are written for a search by meaning, which gives the nearest memories however far they are.
    They take an empty result to mean that there are no memories.
    """
    end = request.offset + request.top_k
    scores = await _best_matches(visible, request, end)
    if len(scores) < end and request.similarity_threshold <= 0:
        for memory_id in await visible.newest_ids(end):
            scores.setdefault(memory_id, 0.0)
    return await visible.load(dict(islice(scores.items(), request.offset, end)))


async def _best_matches(visible: VisibleMemories, request: Search, limit: int) -> dict[str, float]:
    """The ids and scores of the best matches, in order."""
    words = query_words(request.query)
    matches = await visible.word_matches(words)
    meaning = await _by_meaning(visible, request.embedding) if request.embedding else {}
    scores = ranking.combined(ranking.by_words(len(words), matches), meaning)
    sizes = {memory_id: size for _, memory_id, size in matches}
    # Of two that match alike, the shorter is more to the point.
    best = heapq.nlargest(limit, scores, key=lambda each: (scores[each], -sizes.get(each, 0), each))
    return {each: scores[each] for each in best if scores[each] >= request.similarity_threshold}


async def _by_meaning(visible: VisibleMemories, query: Embedding) -> dict[str, float]:
    distances = await visible.distances(query)
    if distances is None:
        distances = await asyncio.to_thread(ranking.distances, query.vector, await visible.vectors(query))
    return ranking.by_meaning(distances)
