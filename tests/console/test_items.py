"""Images, files, citations, hosted calls, reasoning and waits for a provider, in the console."""

import pytest
from playwright.sync_api import expect

from agentengine_testing import Call, Citation, Fail, Hosted, Image, Pause, Reply
from tests.plain.stack import PlainStack
from tests.policies.rules import guardrail, put
from tests.support.media import PDF, png

SEARCH = Hosted("web_search_call", action={"type": "search", "query": "<b>weather</b>"})


@pytest.fixture
def stack(shared_stack):
    stack = shared_stack(PlainStack, module="hosted")
    stack.use("searcher", durability={"reasoning": "keep"})
    yield stack
    put(stack)


def attach(tab, name, kind, data):
    tab.page.get_by_label("Attach").set_input_files({"name": name, "mimeType": kind, "buffer": data})


def widths(tab):
    return tab.page.locator("img.picture").evaluate_all("all => all.map(image => image.naturalWidth)")


def test_attachments_reach_the_model_and_stay_in_the_chat(tab, stack):
    stack.script("Two things.", "Bye.")
    tab.open()
    attach(tab, "photo.jpg", "image/jpeg", png(9))
    attach(tab, "report.pdf", "application/pdf", PDF)
    attach(tab, "wrong.txt", "text/plain", b"no")
    tab.button("Remove wrong.txt").click()
    tab.say("What is this?")
    expect(tab.answers).to_have_text(["Two things."])
    tab.say("Thanks")
    expect(tab.answers).to_have_text(["Two things.", "Bye."])
    assert (stack.requests[1].images, stack.requests[1].files) == ([png(9)], [("report.pdf", PDF)])

    tab.page.reload()
    with tab.page.expect_download() as download:
        tab.button("report.pdf").click()
    assert (download.value.path().read_bytes(), widths(tab)) == (PDF, [9])


def test_a_rejected_attachment_stays_in_the_box_with_the_reason(tab, stack):
    tab.tolerate("400")
    tab.open()
    attach(tab, "photo.png", "image/png", b"not an image")
    tab.say("Look")
    tab.sees("its bytes are no PNG, JPEG, WEBP or GIF")
    expect(tab.button("Remove photo.png")).to_be_visible()


def test_an_answers_items_are_shown_once_as_it_streams_and_afterwards(tab, stack):
    sources = Citation("https://example.com/sun", title="Sun"), Citation("javascript:alert(1)", title="Trap")
    stack.script(Reply(SEARCH, "Sunny.", *sources, Image(png(7)), reasoning="Check the sky."), "Bye.")
    tab.open()

    def shows_them():
        expect(tab.link("Sun")).to_have_attribute("href", "https://example.com/sun")
        expect(tab.page.locator("span.chip")).to_have_text(["Trap"])
        expect(tab.page.locator("img.picture")).to_have_js_property("naturalWidth", 7)

    tab.say("Weather?")
    tab.sees("Check the sky.")
    tab.page.locator(".call summary").click()
    tab.sees("<b>weather</b>")
    expect(tab.button("Send")).to_be_visible()
    shows_them()
    tab.say("Thanks")
    expect(tab.answers).to_have_text(["Sunny.", "Bye."])
    tab.page.reload()
    shows_them()
    tab.sees("Check the sky.")
    source = tab.id_in_address
    tab.link("Timeline").first.click()
    tab.page.locator(".bar").first.wait_for()
    shows_them()

    # With its source gone, a branch is drawn from the history alone.
    branch = stack.branch(source)
    tab.page.goto("about:blank")
    stack.http.delete(f"/api/v1/sessions/{source}")
    tab.open(f"chat/{branch}")
    shows_them()
    tab.sees("Check the sky.")


def test_a_reviewer_sees_the_reasoning_and_the_image_of_a_held_response(tab, stack):
    put(stack, guardrail("require_review", "llm_output", pattern="Sunny"))
    stack.script(Reply("Sunny.", Image(png(7)), reasoning="Check the sky."))
    turn = stack.invoke()
    tab.open(f"executions/{turn['execution_id']}")

    expect(tab.cards).to_contain_text("Check the sky.")
    expect(tab.cards.locator("img.picture")).to_have_js_property("naturalWidth", 7)


def test_a_wait_for_the_provider_is_shown_while_it_lasts(tab, stack):
    pause = Pause()
    stack.script(Fail(429), Reply(pause, "Hello."))
    tab.open()
    tab.say("Hi")
    expect(tab.page.locator(".waiting")).to_contain_text("limiting the rate")

    pause.release()
    expect(tab.answers).to_have_text(["Hello."])
    expect(tab.page.locator(".waiting")).to_have_count(0)


def test_the_images_and_files_in_a_tools_result_are_shown_with_no_reload(tab, stack):
    stack.use("scanner", durability={"reasoning": "keep"})
    stack.script(Call("scan", {"text": "abc"}), "Scanned.")
    tab.open()
    tab.say("Scan it")
    expect(tab.page.locator(".call img.picture")).to_have_count(1)
    expect(tab.button("scan.txt")).to_be_visible()
