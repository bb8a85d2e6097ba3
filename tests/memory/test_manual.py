"""The manual's memory example and the hello-world template remember what they are told."""

import re

from agentengine_testing import Call
from tests.cli.commands import run
from tests.support.manual import manual_page
from tests.support.stack import Stack, outputs


def told(stack, user_id, tool, **arguments):
    stack.script(Call(tool, arguments), "Done.")
    assert stack.invoke(user_id=user_id)["status"] == "completed"
    return outputs(stack.requests[-1])[0]


def test_the_example_in_the_manual_runs(tmp_path):
    page = manual_page("memory.md")
    stack = Stack(tmp_path)
    for name, language in (("agent.yaml", "yaml"), ("app.py", "python")):
        (tmp_path / name).write_text(re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1])
    question = "Which foods is the guest allergic to?"

    with stack:
        assert told(stack, "ann", "remember", topic="diet", fact="Allergic to peanuts.") == "Saved."
        shown = re.search(r"```text\n(.*?)\n```", page, re.DOTALL)[1]
        assert told(stack, "ann", "recall", question=question) == shown
        assert told(stack, "bob", "recall", question=question) == "Nothing is known."
        assert told(stack, "ann", "forget_me") == "Memories erased: 1."
        assert told(stack, "ann", "recall", question=question) == "Nothing is known."


def test_the_hello_world_template_remembers_its_users_preferences(tmp_path):
    app = tmp_path / "app"
    created = run("create", "--template", "hello-world-agent-openai", "--yes", "--dir", app)
    assert created.returncode == 0, created.stderr
    manifest = (app / "agent.yaml").read_text()
    stack = Stack(app)
    (app / "agent.yaml").write_text(manifest)

    with stack:
        for topic, preference in (("dates", "Month first."), ("dates", "Day first."), ("units", "Metric.")):
            assert (
                told(stack, "ann", "remember_preference", topic=topic, preference=preference) == "Remembered."
            )
        assert told(stack, "ann", "recall_preferences", topic="date format") == '["Day first.","Metric."]'
        assert told(stack, "ann", "recall_preferences", topic="") == '["Metric.","Day first."]'
        assert told(stack, "bob", "recall_preferences", topic="") == "[]"
