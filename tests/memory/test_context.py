"""Which memories `build_context` takes, and whether it says that it left any out."""

import pytest

from tests.memory.people import fact


def facts(count, text="Likes tea."):
    return f"[memory.save_semantic(label=f'n{{n:04}}', text={text!r}).id for n in range({count})]"


def episodes(count):
    return f"[memory.save_episode(title='Call', content='Rang.', session_id='s').id for n in range({count})]"


# The larger counts are one whole page of results, and more than one search may ask for.
@pytest.mark.parametrize("count", [26, 200, 1010])
def test_a_context_has_all_that_fit_and_is_truncated_only_when_one_does_not(ann, count):
    ids = ann(facts(count))
    tokens = -(-len("Facts:" + "\n- n0000: Likes tea." * count) // 4)
    for query in ("tea", "volcano"):
        whole, short = ann(
            *(f"memory.build_context({query!r}, max_tokens={each}).metadata" for each in (tokens, tokens - 1))
        )
        assert whole == {"memory_ids": ids[::-1], "token_count": tokens, "truncated": False}
        assert (short["memory_ids"], short["truncated"]) == (ids[:0:-1], True)


def test_a_context_that_fills_its_budget_to_the_byte_is_whole(ann):
    _, context = ann(fact("a", "Tea."), "memory.build_context('tea', max_tokens=4)")
    assert (context["formatted_context"], context["metadata"]["truncated"]) == ("Facts:\n- a: Tea.", False)


def test_a_context_has_all_the_episodes_of_its_session_that_fit(ann):
    ids, context = ann(episodes(8), "memory.build_context('volcano', session_id='s').metadata")
    assert (context["memory_ids"], context["truncated"]) == (ids[::-1], False)


def test_a_memory_that_is_too_large_keeps_no_later_one_out(ann):
    ids, _, context = ann(facts(210), fact("essay", "volcano " * 2000), "memory.build_context('volcano')")
    assert (context["metadata"]["memory_ids"], context["metadata"]["truncated"]) == (ids[::-1], True)


def test_many_matches_and_newer_memories_do_not_crowd_out_the_sessions_episodes(ann):
    of_session, saved = (ids[::-1] for ids in ann(episodes(6), facts(60)))
    matched, unmatched = ann(
        "memory.build_context('tea', session_id='s', max_tokens=200).metadata['memory_ids']",
        "memory.build_context('volcano', session_id='s', max_tokens=200).metadata['memory_ids']",
    )
    assert matched[:26] == [*saved[:20], *of_session[:5], saved[20]]
    assert unmatched[:6] == [*of_session[:5], saved[0]]
