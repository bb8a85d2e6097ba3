"""A model's Markdown in the chat."""

import pytest
from playwright.sync_api import expect

from agentengine_testing import Pause, Reply

ANSWER = """# Your claim

It is **approved**, see [the terms](https://example.com/terms).

| Item | Cost |
|---|--:|
| Glass | 900 |

3. Sign
4. Send

```python
print("<b>")
```
"""
# Draws `text` once whole and once piece by piece, and returns both results and how much was drawn.
DRAW_IN_PIECES = """async ([text, size]) => {
  const { RichText } = await import("/console/parts/rich-text.js");
  const [whole, grown] = [text, ""].map((start) => new RichText(document.createElement("div"), start));
  const observer = new MutationObserver(() => {});
  observer.observe(grown.element, { childList: true });
  for (let at = 0; at < text.length; at += size) {
    grown.append(text.slice(at, at + size));
    grown.flush();
  }
  const added = observer.takeRecords().flatMap((record) => [...record.addedNodes]);
  const drawn = added.reduce((sum, node) => sum + node.textContent.length, 0);
  return { whole: whole.element.outerHTML, grown: grown.element.outerHTML, drawn };
}"""


def ask(tab, stack, *answer):
    stack.script(Reply(*answer))
    tab.open()
    tab.say("Tell me")
    return tab.answers


def pasted(tab):
    box = tab.page.get_by_label("Message")
    box.fill("")
    box.press("Control+V")
    return box.input_value()


def test_an_answer_is_rendered_as_it_streams_and_on_its_sessions_page_and_can_be_copied(tab, stack):
    pause = Pause()
    answer = ask(tab, stack, ANSWER[:70], pause, ANSWER[70:])
    expect(answer.get_by_role("heading")).to_have_text("Your claim")
    pause.release()

    tab.button("Copy the answer").click()
    assert pasted(tab) == ANSWER
    tab.button("Copy the code").click()
    assert pasted(tab) == 'print("<b>")'
    for route in (f"chat/{tab.id_in_address}", f"sessions/{tab.id_in_address}"):
        tab.open(route)
        expect(answer.locator("strong")).to_have_text("approved")
        expect(tab.link("the terms")).to_have_attribute("href", "https://example.com/terms")
        expect(answer.get_by_role("cell")).to_have_text(["Glass", "900"])
        expect(answer.get_by_role("cell").last).to_have_css("text-align", "right")
        expect(answer.locator("ol")).to_have_attribute("start", "3")
        expect(answer.locator("pre")).to_have_text('print("<b>")')


def test_html_stays_text_no_image_is_fetched_and_only_safe_addresses_are_links(tab, stack):
    unsafe = [
        "javascript:alert(1)",
        "JaVa&#115;cript:alert(1)",
        "data:text/html,x",
        "#/inbox",
        "//example.com",
    ]
    links = " ".join(f"[trap]({address})" for address in unsafe)
    answer = ask(
        tab, stack, f"<img src=x>\n\n![chart](https://example.com/a.png) {links} <mailto:a@example.com>"
    )

    expect(answer.locator("p")).to_have_text(
        ["<img src=x>", f"Image: chart{' trap' * 5} mailto:a@example.com"]
    )
    addresses = answer.locator("a").evaluate_all("all => all.map(link => link.href)")
    assert addresses == ["https://example.com/a.png", "mailto:a@example.com"]
    expect(answer.locator("img")).to_have_count(0)


def test_each_block_is_laid_out_in_its_own_direction(tab, stack):
    answer = ask(
        tab, stack, "Hello.\n\nشكرٌ لكم.\n\n- `id` אחד\n- שתיים\n\n| שם |\n|-|\n| א |\n\n```\n# א\n```"
    )
    expect(tab.button("Copy the answer")).to_be_visible()
    directions = answer.locator("> *").evaluate_all(
        "all => all.map(each => getComputedStyle(each).direction)"
    )
    assert directions == ["ltr", "rtl", "rtl", "rtl", "ltr"]


def test_a_structured_answer_is_shown_exactly(tab, stack):
    text = r'{"pattern": "*a* \\_b_"}'
    expect(ask(tab, stack, text).locator("pre")).to_have_text(text)


@pytest.mark.parametrize("ending", ["", "\n[late]: https://example.com/late\n"], ids=["plain", "definition"])
def test_an_answer_that_came_in_pieces_looks_as_if_it_had_come_whole(tab, ending):
    start = "See [late].\r\n\r\nTitle\n===\n\n1. a\n\n2. b\n\n   c\n\n> d\ne\n\n"
    text = f"{start}{ANSWER}\n    f\n\n    g\n{ending}"
    tab.open()
    result = tab.page.evaluate(DRAW_IN_PIECES, [text, 1])
    assert result["grown"] == result["whole"]
    assert ("example.com/late" in result["grown"]) == bool(ending)


def test_a_long_answers_earlier_blocks_are_not_drawn_again(tab):
    text = "A paragraph of a long answer.\n\n" * 2000
    tab.open()
    assert len(text) / 2 < tab.page.evaluate(DRAW_IN_PIECES, [text, 31])["drawn"] < 4 * len(text)


@pytest.mark.parametrize(
    "text",
    [
        ("|a" * 250 + "\n" + "|-" * 250 + "\n" + "b\n" * 250 + "\n") * 100,
        "*" * 20_000 + "deep" + "*" * 20_000,
        ">" * 20_000 + " deep",
    ],
    ids=["empty cells", "emphasis", "quotes"],
)
def test_an_answer_that_would_make_too_many_elements_is_shown_whole_as_plain_text(tab, stack, text):
    answer = ask(tab, stack, text)
    expect(tab.button("Copy the answer")).to_be_visible()
    assert (answer.locator("*").count(), answer.text_content()) == (1, text)
