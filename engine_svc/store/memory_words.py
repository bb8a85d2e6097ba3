"""Splits text into the words of the memory index. Only such words of a query reach the database."""

import re
import unicodedata

_MAX_QUERY_WORDS = 200
_MAX_WORD_LENGTH = 48

# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=\w)[{_UNSPACED}]|[^\W_{_UNSPACED}]+")

# Common English words, which a query ignores. The single letters and pairs are what an apostrophe leaves.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about am an and any are as at be been but by can could d did do does for from had has have he her
        him his how i if in into is it its ll m me my of on or our re s she should so t than that the their
        them then there these they this those to us ve was we were what when where which who whom whose why
        with would you your""",
    )
)


def words_of(text: str) -> list[str]:
    """Return the distinct words of a text, without case or accents."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text)
        text = "".join(each for each in decomposed if unicodedata.category(each)[0] != "M")
    return list(dict.fromkeys(word[:_MAX_WORD_LENGTH] for word in _WORD.findall(text.casefold())))


def query_words(query: str) -> list[str]:
    """Return the words to search for. Stop words are dropped, unless the query has no others."""
    words = words_of(query)
    return ([word for word in words if word not in _STOP_WORDS] or words)[:_MAX_QUERY_WORDS]
