"""`app.memory`: the project's long-term memory, which a tool uses on behalf of the request's user."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from agentengine._internal import memory_requests
from agentengine._internal.memory_requests import Kind, Visibility
from agentengine_adapter.host_service import host
from agentengine_adapter.memory import results
from agentengine_adapter.memory.calls import make_body, memory_filter, new_memory_id, search, send_request
from agentengine_adapter.memory.context import ContextBuilder
from agentengine_adapter.memory.results import Chunk
from agentengine_adapter.request import current_request

_CONTEXT_TOKENS = 2000
# A context first takes this many of the best matches, and then this many of the session's episodes.
_CONTEXT_MATCHES = 20
_CONTEXT_SESSION_EPISODES = 5
_CONTEXT_PAGE = 200


class Memory:
    """Saves and finds long-term memories. Use it inside a tool, sync or async.

    There are four kinds: facts (semantic), episodes (episodic), terms (taxonomic) and procedures
    (procedural). While memory is off, no method raises, nothing is saved and nothing is found.

    `user_id` may only repeat the request's user; naming another raises `PermissionError`. A read with no
    `visibility` covers both the user's private memories and those shared with the project. A search returns
    its matches first, and then the newest other memories with a score of 0. A look-up by name must match
    exactly, and prefers the user's own memory to one that another user has shared.

    Each method blocks its thread until an engine answers, so an async tool that makes many calls should use
    `asyncio.to_thread`.
    """

    def save_semantic(
        self,
        *,
        text: str,
        label: str,
        user_id: str | None = None,
        source: str = "agent",
        visibility: Visibility = "private",
        metadata: Mapping[str, Any] | None = None,
        upsert: bool = True,
        agent_id: str | None = None,
    ) -> results.SavedFact:
        """Save a fact. It replaces the user's fact with the same label, unless `upsert` is false."""
        saved = make_body("text", metadata, text=text, label=label, source=source, agent_id=agent_id)
        outcome = _save(user_id, "semantic", visibility, saved, name=label, replace=upsert)
        return results.SavedFact(*outcome, label)

    def search_semantic(
        self, query: str, user_id: str | None = None, visibility: Visibility | None = None, top_k: int = 50
    ) -> list[Chunk]:
        """Search the facts, and return at most `top_k`."""
        return _search_chunks(query, user_id, memory_filter("semantic", visibility=visibility), top_k)

    def get_semantic(
        self, label: str, user_id: str | None = None, visibility: Visibility | None = None
    ) -> results.Fact | None:
        """Return the fact with this label, or None."""
        found = send_request(
            user_id, memory_requests.Get, among=memory_filter("semantic", visibility=visibility), name=label
        ).found
        return results.Fact._from_found(found[0], text=found[0].body.content) if found else None

    def save_episode(
        self,
        *,
        title: str,
        content: str,
        user_id: str | None = None,
        summary: str | None = None,
        session_id: str | None = None,
        participants: Sequence[str] | None = None,
        tags: Sequence[str] | None = None,
        visibility: Visibility = "private",
        metadata: Mapping[str, Any] | None = None,
        agent_id: str | None = None,
    ) -> results.SavedEpisode:
        """Save something that happened. It belongs to the current session, unless `session_id` is given."""
        request = current_request.get()
        session_id = session_id or (request.session_id if request else "")
        saved = make_body(
            "content",
            metadata,
            content=content,
            title=title,
            summary=summary,
            session_id=session_id,
            participants=participants,
            tags=tags,
            agent_id=agent_id,
        )
        return results.SavedEpisode(
            *_save(user_id, "episodic", visibility, saved, session_id=session_id), title
        )

    def search_episodes(
        self,
        query: str,
        user_id: str | None = None,
        visibility: Visibility | None = None,
        session_id: str | None = None,
        top_k: int = 50,
    ) -> list[Chunk]:
        """Search the episodes of all sessions, or only those of `session_id`."""
        return _search_chunks(
            query, user_id, memory_filter("episodic", visibility=visibility, session_id=session_id), top_k
        )

    def list_episodes(
        self,
        user_id: str | None = None,
        visibility: Visibility | None = None,
        session_id: str | None = None,
        limit: int = 20,
    ) -> list[Chunk]:
        """Return at most `limit` episodes, newest first."""
        episodes = memory_filter("episodic", visibility=visibility, session_id=session_id)
        return [
            Chunk._from_found(each)
            for each in send_request(user_id, memory_requests.Latest, among=episodes, limit=limit).found
        ]

    def save_taxonomic(
        self,
        *,
        domain: str,
        term: str,
        definition: str,
        related_terms: Sequence[str] | None = None,
        visibility: Visibility = "org",
        user_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> results.SavedTerm:
        """Define a term. It replaces the user's own earlier definition in that domain."""
        saved = make_body(
            "definition",
            metadata,
            definition=definition,
            domain=domain,
            term=term,
            related_terms=related_terms,
        )
        outcome = _save(user_id, "taxonomic", visibility, saved, name=term, domain=domain, replace=True)
        return results.SavedTerm(*outcome, domain, term)

    def search_taxonomic(
        self,
        query: str,
        user_id: str | None = None,
        domain: str | None = None,
        visibility: Visibility | None = None,
        top_k: int = 50,
    ) -> list[Chunk]:
        """Search the terms of all domains, or only those of `domain`."""
        return _search_chunks(
            query, user_id, memory_filter("taxonomic", visibility=visibility, domain=domain), top_k
        )

    def get_taxonomic_term(
        self, domain: str, term: str, user_id: str | None = None, visibility: Visibility | None = None
    ) -> results.Term | None:
        """Return the definition of a term in a domain, or None."""
        terms = memory_filter("taxonomic", visibility=visibility, domain=domain)
        found = send_request(user_id, memory_requests.Get, among=terms, name=term).found
        return results.Term._from_found(found[0], definition=found[0].body.content) if found else None

    def list_domains(self, visibility: Visibility | None = None) -> list[str]:
        """Return the domains that have terms."""
        return send_request(
            None, memory_requests.Domains, among=memory_filter("taxonomic", visibility=visibility)
        ).domains

    def save_procedure(
        self,
        *,
        procedure: str,
        description: str,
        content: str,
        user_id: str | None = None,
        steps: Sequence[Any] | None = None,
        tags: Sequence[str] | None = None,
        visibility: Visibility = "private",
        metadata: Mapping[str, Any] | None = None,
        update_existing: bool = False,
    ) -> results.SavedProcedure:
        """Save how to do something.

        With `update_existing`, it replaces the user's procedure of the same name. Otherwise both are stored.
        """
        saved = make_body(
            "content",
            metadata,
            content=content,
            procedure=procedure,
            description=description,
            steps=steps,
            tags=tags,
        )
        outcome = _save(
            user_id, "procedural", visibility, saved, name=procedure, tags=tags or [], replace=update_existing
        )
        return results.SavedProcedure(*outcome, procedure)

    def discover_procedures(
        self,
        query: str,
        user_id: str | None = None,
        *,
        visibility: Visibility | None = None,
        tags: Sequence[str] | None = None,
        top_k: int = 10,
    ) -> list[dict[str, Any]]:
        """Search the procedures that have all of `tags`. Each result is a dict with a `similarity_score`."""
        procedures = memory_filter("procedural", visibility=visibility, tags=tags)
        return [
            dataclasses.asdict(results.Procedure._from_found(each)) | {"similarity_score": each.score}
            for each in search(user_id, query, among=procedures, top_k=top_k)
        ]

    def get_procedure(
        self, procedure_name: str, *, user_id: str | None = None, visibility: Visibility | None = None
    ) -> results.Procedure | None:
        """Return the procedure with this name, or None."""
        procedures = memory_filter("procedural", visibility=visibility)
        found = send_request(user_id, memory_requests.Get, among=procedures, name=procedure_name).found
        return results.Procedure._from_found(found[0]) if found else None

    def search(
        self,
        query: str,
        *,
        sources: Sequence[Kind] | None = None,
        top_k: int = 10,
        user_id: str | None = None,
        visibility: Visibility | None = None,
        similarity_threshold: float = 0.0,
    ) -> list[Chunk]:
        """Search several kinds at once: semantic and episodic, unless `sources` names others."""
        kinds = memory_filter("semantic", "episodic", visibility=visibility)
        if sources:
            kinds["kinds"] = [sources] if isinstance(sources, str) else sources
        return _search_chunks(query, user_id, kinds, top_k, similarity_threshold=similarity_threshold)

    def build_context(
        self,
        query: str,
        user_id: str | None = None,
        session_id: str | None = None,
        visibility: Visibility | None = None,
        *,
        max_tokens: int | None = None,
    ) -> results.Context:
        """Return as many memories as fit in `max_tokens` (2,000 by default), as text for a model.

        The best matches are taken first, then the latest episodes of `session_id`, and then the rest.
        """
        if not host.memory_on:
            return ContextBuilder(0).build()
        if not isinstance(max_tokens, int | None):
            raise ValueError(f"app.memory: max_tokens is {max_tokens!r}. Give a whole number.")
        every_kind = memory_filter("semantic", "episodic", "taxonomic", "procedural", visibility=visibility)
        pages = (
            search(user_id, query, among=every_kind, top_k=_CONTEXT_PAGE, offset=offset)
            for offset in itertools.count(0, _CONTEXT_PAGE)
        )
        page = next(pages)
        context = ContextBuilder(_CONTEXT_TOKENS if max_tokens is None else max_tokens)
        context.add(each for each in page[:_CONTEXT_MATCHES] if each.score)
        if session_id:
            episodes = memory_filter("episodic", visibility=visibility, session_id=session_id)
            context.add(
                send_request(
                    user_id, memory_requests.Latest, among=episodes, limit=_CONTEXT_SESSION_EPISODES
                ).found
            )
        while context.add(page) and len(page) == _CONTEXT_PAGE:
            page = next(pages)
        return context.build()

    def delete(self, id: str) -> results.Deleted:
        """Erase one of the user's memories. An unknown id deletes nothing."""
        answer = send_request(None, memory_requests.Delete, id=id)
        return results.Deleted(answer.deleted, answer.acknowledged)

    def forget_user(self) -> results.Deleted:
        """Erase every memory that the user owns, including shared ones.

        The user's sessions are not erased.
        """
        answer = send_request(None, memory_requests.Forget)
        return results.Deleted(answer.deleted, answer.acknowledged)


def _save(
    user_id: str | None,
    kind: Kind,
    visibility: Visibility,
    saved: memory_requests.Body | None,
    **extra_fields: object,
) -> tuple[str, bool, bool]:
    answer = send_request(
        user_id,
        memory_requests.Save,
        id=new_memory_id(),
        kind=kind,
        visibility=visibility,
        body=saved,
        **extra_fields,
    )
    return answer.id, answer.has_embedding, answer.acknowledged


def _search_chunks(
    query: str, user_id: str | None, which: dict[str, object], top_k: int, **extra_fields: object
) -> list[Chunk]:
    return [
        Chunk._from_found(each) for each in search(user_id, query, among=which, top_k=top_k, **extra_fields)
    ]
