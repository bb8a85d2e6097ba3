"""Outside a turn, a step is a plain function, so a test can call it in this process."""

import asyncio

from newsletter.main import send


def test_a_step_that_runs_again_sends_no_second_issue(tmp_path, monkeypatch):
    monkeypatch.setenv("NEWSLETTER_OUTBOX", str(tmp_path))
    for _ in range(2):
        asyncio.run(send("first", "Hello."))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["Hello."]
