"""Searches the memories that one user may see, by their words and by their meaning.

Scores are from 0 to 1. They depend only on what the user may see, and are the same on any database.
"""

import asyncio
import heapq
import math
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

from agentengine._internal.memory_requests import Embedding, FoundMemory, Search
from engine_svc.store.database import Row
from engine_svc.store.memory_reads import VisibleMemories
from engine_svc.store.memory_words import query_words


async def search(visible: VisibleMemories, request: Search) -> list[FoundMemory]:
    """Return the matches, best first, and then the other memories, newest first and with a score of 0.

    The others are included because apps are written for a vector search, which returns the nearest memories
    however far they are. Such apps take an empty result to mean that there are no memories.
    """
    end = request.offset + request.top_k
    scores = await _best_matches(visible, request, end)
    if len(scores) < end and request.similarity_threshold <= 0:
        for memory_id in await visible.newest_ids(end):
            scores.setdefault(memory_id, 0.0)
    return await visible.load(dict(islice(scores.items(), request.offset, end)))


async def _best_matches(visible: VisibleMemories, request: Search, limit: int) -> dict[str, float]:
    """Return the ids and scores of the best matches, best first."""
    words = query_words(request.query)
    matches = await visible.word_matches(words)
    by_meaning = await _vector_scores(visible, request.embedding) if request.embedding else {}
    scores = _combine_scores(_word_scores(len(words), matches), by_meaning)
    sizes = {memory_id: size for _, memory_id, size in matches}
    # Of two memories with the same score, the shorter ranks first because it is more specific.
    best = heapq.nlargest(limit, scores, key=lambda each: (scores[each], -sizes.get(each, 0), each))
    return {each: scores[each] for each in best if scores[each] >= request.similarity_threshold}


async def _vector_scores(visible: VisibleMemories, query: Embedding) -> dict[str, float]:
    """Score memories by their vectors. The distances are computed here if the database cannot do it."""
    distances = await visible.distances(query)
    if distances is None:
        distances = await asyncio.to_thread(_distances, query.vector, await visible.vectors(query))
    return _similarities(distances)


def _word_scores(word_count: int, matches: Sequence[Row]) -> dict[str, float]:
    """Score each memory by the share of the query's words that it has. Rarer words weigh more.

    Each row of `matches` is a word's index in the query, a memory's id, and that memory's size.
    """
    scores = {memory_id: 0.0 for _, memory_id, _ in matches}
    frequencies = Counter(word for word, _, _ in matches)
    weights = [math.log1p(len(scores) / (frequencies[word] or 1)) for word in range(word_count)]
    for word, memory_id, _ in matches:
        scores[memory_id] += weights[word]
    total = sum(weights)
    return {memory_id: score / total for memory_id, score in scores.items()}


def _distances(query: bytes, vectors: Sequence[Row]) -> list[Row]:
    """Return each memory's id, and the Euclidean distance of its vector from `query`."""
    unpack = struct.Struct(f"<{len(query) // 4}f").unpack
    point = unpack(query)
    return [(memory_id, math.dist(point, unpack(vector))) for memory_id, vector in vectors]


def _similarities(distances: Sequence[Row]) -> dict[str, float]:
    """Score each memory by cosine similarity, and leave out those for which it is not positive.

    The vectors have length 1, so the similarity follows from their distance.
    """
    cosines = ((memory_id, 1 - distance**2 / 2) for memory_id, distance in distances)
    return {memory_id: cosine for memory_id, cosine in cosines if cosine > 0}


def _combine_scores(by_words: Mapping[str, float], by_meaning: Mapping[str, float]) -> dict[str, float]:
    """Combine the two scores of each memory.

    A memory with only one score retains it, so having no vector is no penalty. Two scores give a higher one.
    """
    return {
        memory_id: round(1 - (1 - by_words.get(memory_id, 0)) * (1 - by_meaning.get(memory_id, 0)), 6)
        for memory_id in by_words.keys() | by_meaning.keys()
    }
