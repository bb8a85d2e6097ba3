"""Search by words: what matches, how results rank, and that any text is a valid query."""

import random

import pytest

from tests.memory.people import contents, fact, matches

FACTS = {
    "a": "She runs marathons in the spring.",
    "b": "Her favourite café is in Zürich.",
    "c": "The dog is called Rex.",
    "d": "她喜欢绿茶",
    "e": "Любит плавание",
    "f": "Listens to The Who.",
    "g": "चाय पसंद है",
}


def test_a_natural_question_finds_the_fact_that_shares_one_of_its_words(ann):
    ann(*(fact(f"note{label}", text) for label, text in FACTS.items()))
    questions = {
        "Does the user enjoy running?": "a",
        "Which CAFES should I suggest?": "b",
        "anything about zurich": "b",
        "What is the name of my dog?": "c",
        "绿茶好吗": "d",
        "ПЛАВАНИЕ?": "e",
        "who": "f",
        "क्या चाय": "g",
    }
    found = ann(*(f"memory.search({question!r})" for question in questions))
    assert [matches(each) for each in found] == [[FACTS[label]] for label in questions.values()]


def test_more_words_and_rarer_words_rank_higher_whatever_others_have_saved(ann, bob):
    ann(
        *(
            fact(f"n{number}", text)
            for number, text in enumerate(["red car", "red hat", "red bus", "old van", "old red"])
        )
    )
    ranked = ann("memory.search('old red')")
    assert contents(ranked)[:2] == ["old red", "old van"]
    assert (
        1 == ranked[0]["similarity_score"] > ranked[1]["similarity_score"] > ranked[2]["similarity_score"] > 0
    )

    bob("[memory.save_semantic(label=str(number), text='old') for number in range(20)]")
    assert ann("memory.search('old red')") == ranked


EPISODE = "save_episode(title='Call', content={0!r})"
SAVES_BY_SEARCH = {
    "search_episodes": EPISODE,
    "search": EPISODE,
    "search_semantic": "save_semantic(label={0!r}, text={0!r})",
    "search_taxonomic": "save_taxonomic(domain='shop', term={0!r}, definition={0!r})",
    "discover_procedures": "save_procedure(procedure={0!r}, description='Steps', content={0!r})",
}


@pytest.mark.parametrize("method", SAVES_BY_SEARCH)
def test_a_search_gives_its_matches_and_then_the_newest(ann, method):
    first, second, third = saved = ["Kettle broke.", "Parcel was late.", "Moved house."]
    ann(*(f"memory.{SAVES_BY_SEARCH[method].format(text)}" for text in saved))
    unmatched, oldest, newest, none = ann(
        f"memory.{method}('previous conversations')",
        f"memory.{method}('kettle', top_k=2)",
        f"memory.{method}('house', top_k=2)",
        f"memory.{method}('kettle', top_k=0)",
    )
    assert contents(unmatched) == [third, second, first]
    assert [each["similarity_score"] for each in unmatched] == [0, 0, 0]
    assert (contents(oldest), matches(oldest)) == ([first, third], [first])
    assert (contents(newest), none) == ([third, second], [])


def test_memories_that_do_not_match_obey_the_filters_and_the_threshold(ann, bob):
    bob(fact("secret", "Bob's own."), fact("hours", "Open at nine.", visibility="org"))
    ann(
        fact("drink", "Likes tea."),
        "memory.save_episode(title='Call', content='Here.', session_id='one')",
        "memory.save_episode(title='Call', content='There.', session_id='two')",
    )
    facts, private, in_session, above = ann(
        "memory.search_semantic('volcano')",
        "memory.search_semantic('volcano', visibility='private')",
        "memory.search_episodes('volcano', session_id='one')",
        "memory.search('tea', similarity_threshold=0.01)",
    )
    assert contents(facts) == ["Likes tea.", "Open at nine."]
    assert (contents(private), contents(above)) == (["Likes tea."], ["Likes tea."])
    assert contents(in_session) == ["Here."]


def test_any_text_is_a_valid_query(ann):
    ann(fact("pet", "Has a parrot."))
    pieces = [
        *"\"'()*^:+-{}\\%_;,.\0\n\t\u0301\u202e\ud800\U0001f600½ǅİ",
        "AND",
        "OR",
        "NOT",
        "NEAR(",
        "words:",
        " ",
    ]
    chance = random.Random(4)
    noise = ["", *pieces, *("".join(chance.choices(pieces, k=8)) for _ in range(60))]
    queries = [*map(repr, noise), "'x' * 5_000_000", "' '.join(map(str, range(100_000)))"]
    found = ann(*(f"memory.search({query})" for query in queries))
    assert [(contents(each), matches(each)) for each in found] == [(["Has a parrot."], [])] * len(queries)

    around = ann(*(f"memory.search({f'{each} parrots {each}'!r})" for each in noise))
    assert [matches(each) for each in around] == [["Has a parrot."]] * len(noise)
