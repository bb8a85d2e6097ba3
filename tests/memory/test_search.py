import random

from tests.memory.people import contents, fact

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
    assert [contents(each) for each in found] == [[FACTS[label]] for label in questions.values()]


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
    assert ann(*(f"memory.search({query})" for query in queries)) == [[]] * len(queries)

    around = ann(*(f"memory.search({f'{each} parrots {each}'!r})" for each in noise))
    assert [contents(each) for each in around] == [["Has a parrot."]] * len(noise)
