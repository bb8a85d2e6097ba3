"""`agentengine dev up --check-replay`, on a new app from the workflow template."""

import pytest

from agentengine.client import Client
from agentengine_cli.commands.create import create_app
from agentengine_testing import ScriptedProvider
from tests.cli.commands import FREE_PORTS, READY, Terminal, point_at, run

pytestmark = pytest.mark.timeout(480)


def test_dev_up_reports_a_diverging_turn_once_and_none_that_ran_on_older_code(tmp_path):
    create_app("newsletter-workflow-openai", "news", tmp_path)
    source = tmp_path / "src/newsletter/main.py"
    # The check needs no token of its own.
    token = run("tokens", "create", "me", "--permission", "admin", "--permission", "invoke", cwd=tmp_path)
    with ScriptedProvider() as provider:
        point_at(provider, tmp_path)
        provider.script(*['{"headings": ["Soil"]}'] * 5, when="Plan a newsletter")
        provider.script(*["Add compost."] * 5, when="Section:")
        with (
            Terminal("dev", "up", "--check-replay", *FREE_PORTS, cwd=tmp_path) as dev,
            Client(dev.expect(READY)[1], token=token.stdout.strip()) as client,
        ):
            older = client.reply(client.invoke(input="Old").interrupts[0], True)

            # The edit changes every writer's input, and makes it vary for one topic.
            varying = "{os.urandom(8) if topic == 'Dice' else ''}Topic: {topic}"
            source.with_suffix(".new").write_text(source.read_text().replace("Topic: {topic}", f"-{varying}"))
            source.with_suffix(".new").replace(source)
            dev.expect("Reloading")
            dev.expect(READY)
            client.cancel(older.execution_id)
            steady = client.reply(client.invoke(input="Gardens").interrupts[0], True)
            assert client.skip_timer(steady.execution_id).output["status"] == "sent"

            # Turns are checked in order, so each report shows that the turns before it have been judged.
            for _ in range(2):
                turn = client.invoke(input="Dice")
                dev.expect(rf"replay  \| Execution {turn.execution_id} would fail .* with other input.*\n")
                client.cancel(turn.execution_id)
            assert dev.output.count("replay  |") == 2, dev.output
            dev.type("\x03")
            assert dev.exit_status() == 0
        assert len(provider.requests) == 8
    assert len(list((tmp_path / "data/outbox").iterdir())) == 1
