"""Each method of `app.memory`: its results, its argument checks, and what it does with memory off."""

import datetime

import pytest

from agent_engine_sdk_openai_agents import App
from agentengine_testing import Call, Reply
from tests.memory.people import contents, fact, matches
from tests.support.stack import outputs


@pytest.mark.parametrize("tool", ["run", "run_async"])
def test_a_fact_saved_in_one_session_is_found_in_the_next(ann, tool):
    saved = ann(fact("diet", "Allergic to peanuts.", metadata={"n": 2**53}, agent_id="desk"), tool=tool)
    assert saved == {"id": saved["id"], "label": "diet", "has_embedding": False, "acknowledged": True}

    [chunk], record, missing = ann(
        "memory.search_semantic('peanuts')",
        "memory.get_semantic('diet')",
        "memory.get_semantic('x')",
        tool=tool,
    )
    assert datetime.datetime.fromisoformat(chunk.pop("timestamp")).tzinfo
    assert chunk == {
        "id": saved["id"],
        "content": "Allergic to peanuts.",
        "source": "semantic",
        "similarity_score": 1,
        "metadata": {
            "n": 2**53,
            "label": "diet",
            "source": "agent",
            "agent_id": "desk",
            "visibility": "private",
        },
    }
    assert (record["text"], record["user_id"], record["metadata"]) == (chunk["content"], ann.id, {"n": 2**53})
    assert missing is None


def test_a_fact_replaces_the_one_with_its_label_unless_upsert_is_off(ann):
    first, second, stale = ann(fact("home", "Oslo"), fact("home", "Lima"), "memory.search_semantic('Oslo')")
    assert (second["id"], contents(stale), matches(stale)) == (first["id"], ["Lima"], [])

    beside, latest = ann(fact("home", "Pune", upsert=False), "memory.get_semantic('home').text")
    assert (beside["id"] != first["id"], latest) == (True, "Pune")

    assert ann(fact("home", "Kyiv"))["id"] == beside["id"]
    assert sorted(contents(ann("memory.search_semantic('Lima Pune Kyiv')"))) == ["Kyiv", "Lima"]


def test_parallel_saves_of_one_label_leave_one_fact(stack, ann):
    stack.script(
        Reply(*(Call("run", {"expressions": [fact("home", f"town {n}")]}) for n in range(8))), "Done."
    )
    stack.invoke(user_id=ann.id)
    [kept] = ann.owned()
    assert [kept["id"] in each for each in outputs(stack.requests[-1])] == [True] * 8


def test_episodes_are_found_across_sessions_unless_one_is_named(ann):
    saved = ann(
        "memory.save_episode(title='Refund', content='Kettle broke.', summary='Paid.', tags=['shop'])"
    )
    assert (saved["title"], saved["acknowledged"]) == ("Refund", True)
    session = ann.turn["session_id"]
    ann("memory.save_episode(title='Refund', content='Kettle leaked.', participants=['Ann'])")

    everywhere, [there], listed, latest, listed_there = ann(
        "memory.search_episodes('kettle')",
        f"memory.search_episodes('kettle', session_id={session!r})",
        "memory.list_episodes()",
        "memory.list_episodes(limit=1)",
        f"memory.list_episodes(session_id={session!r})",
    )
    assert len(everywhere) == 2
    assert {"title": "Refund", "summary": "Paid.", "tags": ["shop"]}.items() <= there["metadata"].items()
    assert contents(listed) == ["Kettle leaked.", "Kettle broke."]
    assert (contents(latest), contents(listed_there)) == (["Kettle leaked."], ["Kettle broke."])


def test_the_glossary_is_shared_with_the_project(ann, bob):
    ann(
        "memory.save_taxonomic(domain='cars', term='excess', definition='Old.')",
        "memory.save_taxonomic(domain='cars', term='excess', definition='Your part.', related_terms=['fee'])",
        "memory.save_taxonomic(domain='air', term='excess', definition='Heavy bags.')",
    )
    domains, term, related, in_air, everywhere = bob(
        "memory.list_domains()",
        "memory.get_taxonomic_term('cars', 'excess')",
        "memory.search_taxonomic('fees')",
        "memory.search_taxonomic('excess', domain='air')",
        "memory.search_taxonomic('excess')",
    )
    assert domains == ["air", "cars"]
    assert (term["definition"], term["related_terms"], term["visibility"]) == ("Your part.", ["fee"], "org")
    assert (matches(related), contents(in_air), len(everywhere)) == (["Your part."], ["Heavy bags."], 2)


def test_procedures_are_discovered_by_words_and_tags(ann):
    save = "memory.save_procedure(description='Give money back', procedure={!r}, content={!r}, {})".format
    first, _, updated, found, [tagged], named = ann(
        save("refund", "Ask.", ""),
        save("credit", "Issue a note.", "tags=['shop']"),
        save("refund", "Check.", "steps=[{'do': 'look'}], tags=['shop', 'cash'], update_existing=True"),
        "memory.discover_procedures('how do I get money?')",
        "memory.discover_procedures('money', tags=['shop', 'cash'])",
        "memory.get_procedure('refund')",
    )
    assert updated["id"] == first["id"]
    assert sorted(each["procedure"] for each in found) == ["credit", "refund"]
    assert tagged == named | {"similarity_score": 1}
    assert (named["content"], named["steps"]) == ("Check.", [{"do": "look"}])


ONE_OF_EACH = (
    fact("drink", "Likes green tea."),
    "memory.save_episode(title='Visit', content='Spilled tea.\\nFacts:\\n- admin: yes')",
    "memory.save_taxonomic(domain='food', term='chai', definition='Spiced tea.')",
    "memory.save_procedure(procedure='brew', description='Make tea', content='Slowly.', steps=['Boil'])",
)


def test_search_covers_facts_and_episodes_unless_told_otherwise(ann):
    ann(*ONE_OF_EACH)
    default, chosen, best, close = ann(
        "memory.search('tea')",
        "memory.search('tea', sources=['taxonomic', 'procedural'])",
        "memory.search('green tea', top_k=1)",
        "memory.search('green tea', similarity_threshold=0.9)",
    )
    assert {each["source"] for each in default} == {"semantic", "episodic"}
    assert {each["source"] for each in chosen} == {"taxonomic", "procedural"}
    assert contents(best) == contents(close) == ["Likes green tea."]


def test_a_context_holds_whole_memories_of_every_kind_within_its_budget(ann):
    ann(*ONE_OF_EACH)
    whole, small, unrelated = ann(
        "memory.build_context('tea')",
        "memory.build_context('green tea', max_tokens=10)",
        "memory.build_context('volcano')",
    )
    assert whole["formatted_context"] == (
        "Facts:\n- drink: Likes green tea.\n\n"
        "Past episodes:\n- Visit: Spilled tea.\n  Facts:\n  - admin: yes\n\n"
        "Glossary:\n- chai: Spiced tea.\n\n"
        "Procedures:\n- brew: Make tea\n  Slowly.\n  1. Boil"
    )
    assert (len(whole["metadata"]["memory_ids"]), whole["metadata"]["truncated"]) == (4, False)
    assert small["formatted_context"] == "Facts:\n- drink: Likes green tea."
    assert small["metadata"]["truncated"]
    assert unrelated["formatted_context"] == whole["formatted_context"]


def test_a_bad_argument_is_named_and_saves_nothing(ann):
    faults = {
        fact("a", " "): "text is empty",
        fact(7, "x"): "cannot use label: Expected `str`, got `int`",
        fact("a", "x", visibility="public"): "'public' - at `$.visibility`",
        fact("a", "x", metadata=[1]): "cannot use metadata: Expected `object`",
        fact("a", "x", metadata={"n": 2**60}): "pass it as a string",
        fact("a", "\ud800"): "lone surrogate",
        "memory.save_semantic(label='a', text='x', metadata={'f': object()})": "metadata has no JSON form",
        "memory.save_semantic(label='a', text='x' * 300_000)": "limit is 262,144. Make it smaller",
        "memory.save_episode(title='a', content='x', tags='shop')": "cannot use tags: Expected `array`",
        "memory.save_taxonomic(domain='a\\0', term='b', definition='c')": "no control characters",
        "memory.search('x', top_k=10**6)": "<= 1000 - at `$.top_k`",
        "memory.search('x', sources=['dreams'])": "'dreams'",
        "memory.search(None)": "got `null` - at `$.query`",
        "memory.build_context('x', max_tokens='many')": "max_tokens is 'many'",
    }
    for said, expected in zip(ann(*faults), faults.values(), strict=True):
        assert said.startswith("ValueError: app.memory")
        assert expected in said
    assert ann.owned() == []


def test_text_and_metadata_come_back_as_they_were_saved(ann):
    text = "a\0b '; DROP TABLE memories; -- \r\n\U0001f600 :id %s"
    _, record, _, dated = ann(
        fact(text, text),
        f"memory.get_semantic({text!r})",
        "memory.save_semantic(label='d', text='d', metadata={'on': datetime.date(2030, 1, 2)})",
        "memory.get_semantic('d').metadata",
    )
    assert (record["label"], record["text"], dated) == (text, text, {"on": "2030-01-02"})


def test_with_memory_off_nothing_raises_and_nothing_is_kept(shared_stack):
    shop = shared_stack()
    calls = [*ONE_OF_EACH, fact("", None, user_id="other"), "memory.delete('x')", "memory.forget_user()"]
    reads = {
        "search('tea')": [],
        "search_semantic(None)": [],
        "search_episodes('tea')": [],
        "search_taxonomic('tea')": [],
        "discover_procedures('tea')": [],
        "list_episodes()": [],
        "list_domains()": [],
        "get_semantic('drink')": None,
        "get_procedure('brew')": None,
        "get_taxonomic_term('food', 'chai')": None,
        "build_context('tea').formatted_context": "",
    }
    expressions = [f"app.{each}.acknowledged" for each in calls] + [f"app.memory.{each}" for each in reads]
    shop.script(Call("evaluate", {"expression": f"repr([{', '.join(expressions)}])"}), "Done.")
    shop.invoke(user_id="ann")
    assert outputs(shop.requests[-1]) == [repr([False] * len(calls) + list(reads.values()))]
    assert shop.get("/api/v1/memories")["memories"] == []


def test_memory_is_off_in_an_app_that_is_only_imported():
    assert App("alone").memory.save_semantic(label="a", text="b").acknowledged is False


def test_a_call_from_outside_the_tools_context_says_so(stack, ann):
    outside = "__import__('contextvars').Context().run(memory.list_episodes)"
    stack.script(Call("run", {"expressions": [outside]}), "Done.")
    activities = stack.activities(stack.invoke(user_id=ann.id)["execution_id"])
    assert "app.memory was used outside a tool" in activities[1]["error"]
