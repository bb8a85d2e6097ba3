"""`invoke --attach` and `--save`, and how the command shows what is not text."""

import shlex

import pytest

from agentengine_testing import Citation, Fail, Hosted, Image, Reply
from tests.cli.commands import Terminal, run, the_error
from tests.plain.stack import PlainStack
from tests.support.media import PDF, png


@pytest.fixture
def stack(shared_stack):
    stack = shared_stack(PlainStack, module="hosted")
    stack.use("searcher")
    return stack


@pytest.fixture
def command(stack, tmp_path):
    return lambda *words, **options: run(*words, "--address", stack.services.address, cwd=tmp_path, **options)


def test_attached_files_reach_the_model_as_what_their_bytes_are(stack, command, tmp_path):
    files = {"my photo.JPG": png(), "résumé.pdf": PDF, "notes.txt": "é\r\n".encode("utf-8-sig")}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    stack.script("Three.", "One.")

    result = command("invoke", "What are these?", *(word for name in files for word in ("--attach", name)))
    alone = command("invoke", "--attach", "my photo.JPG")

    assert (result.stdout, alone.stdout) == ("Three.\n", "One.\n")
    first, second = stack.requests
    assert (first.user_messages, first.images) == (["What are these?"], [png()])
    assert first.files == list(files.items())[1:]
    assert [part["type"] for part in second.body["input"][0]["content"]] == ["input_image"]


def test_in_a_chat_the_files_go_with_the_first_message(stack, tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    stack.script("A picture.", "Bye.")
    with Terminal("invoke", "--attach", "a.png", "--address", stack.services.address, cwd=tmp_path) as chat:
        for message, answer in (("Look", "A picture."), ("Thanks", "Bye.")):
            chat.expect("you> ")
            chat.type(f"{message}\n")
            chat.expect(answer)
    assert stack.requests[1].images == [png()]


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("gone.png", None, "No such file"),
        ("empty.pdf", b"", "it is empty"),
        ("scan.tiff", b"II*\0" + bytes(20), "it is no PNG, JPEG, WEBP or GIF"),
        ("broken.png", b"<html>Not found</html>", "it is no PNG, JPEG, WEBP or GIF"),
        ("huge.pdf", PDF + bytes(26 * 2**20), "--max-content-bytes"),
    ],
    ids=["missing", "empty", "tiff", "not an image", "too large"],
)
def test_a_file_that_cannot_be_sent_is_refused_with_the_reason(stack, command, tmp_path, name, data, reason):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    assert reason in the_error(command("invoke", "Look", "--attach", name))
    assert stack.requests == []


def test_an_answers_items_are_named_and_can_be_saved(stack, command, tmp_path):
    search = Hosted("web_search_call", action={"type": "search", "query": "sun\x1b[2J"})
    reply = Reply(search, "Sunny.", Citation("https://example.com/sun", title="Sun"), Image(png()))
    stack.script(Fail(429), reply, reply)

    shown = command("invoke", "Weather?", "--stream")
    assert shown.stdout == "Sunny.\n"
    for expected in (
        "limiting the rate",
        "[web_search_call",
        "[source: Sun https://example.com/sun]",
        "[image: ",
    ):
        assert shown.stderr.count(expected) == 1
    assert "\x1b" not in shown.stderr

    offered = next(line for line in shown.stderr.splitlines() if "--save" in line)
    run(*shlex.split(offered)[1:], cwd=tmp_path)
    assert "--save" not in command("invoke", "Again", "--save", ".").stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "image.png": png(),
        "image-2.png": png(),
    }
