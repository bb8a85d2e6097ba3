"""An app's .env file, as people really save and type it."""

import pytest

from agentengine._internal.config.user_files import read_dotenv
from agentengine._internal.errors import SetupError


@pytest.fixture
def dotenv(tmp_path):
    def dotenv(text, **environ):
        (tmp_path / ".env").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_dotenv(tmp_path / ".env", environ)

    return dotenv


@pytest.mark.parametrize(
    "text",
    [
        "KEY=sk-1\nCITY=São Paulo\n",
        "\ufeffKEY=sk-1\r\nCITY=São Paulo\r\n",
        "export KEY='sk-1'\n\n# where\n  CITY = \"São Paulo\"  # a comment",
        "KEY=\nCITY=São Paulo\nKEY=sk-1 \n",
    ],
)
def test_a_dotenv_file_reads_the_same_however_it_was_saved(dotenv, text):
    assert dotenv(text) == {"KEY": "sk-1", "CITY": "São Paulo"}


def test_variables_are_expanded_outside_single_quotes(dotenv):
    values = dotenv("A=a\nB=${A}/${SHELLS}/${UNSET:-c}\nC='${A}'\nD=pa$$word", SHELLS="b")
    assert values == {"A": "a", "B": "a/b/c", "C": "${A}", "D": "pa$$word"}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${EMPTY:-default}", "default"),
        ("'$FIRST $(date)'", "$FIRST $(date)"),
        ("$2b$12$abc", "$2b$12$abc"),
        ("a#b=c # a comment", "a#b=c"),
        (" # a comment", ""),
        (r"C:\new\bin", r"C:\new\bin"),
        (r"'C:\new\bin'", r"C:\new\bin"),
        (r'"C:\\new\Users"', r"C:\new\Users"),
        ('"one\\ntwo\r\nthree"', "one\ntwo\nthree"),
    ],
)
def test_a_value_is_read_as_its_writer_meant_it(dotenv, written, value):
    assert dotenv(f"FIRST=1\nEMPTY=\nKEY={written}\n")["KEY"] == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hunter2", "this is not NAME=value"),
        ("KEY: hunter2", "this is not NAME=value"),
        ("set KEY=hunter2", "this is not NAME=value"),
        ("$env:KEY=hunter2", "this is not NAME=value"),
        ('KEY="hunter2', "this is not NAME=value"),
        ("KEY=“hunter2”", "the value of KEY is in curly quotes"),
        ("KEY=${hunter2}", "the value of KEY uses ${...} with a variable that is not set"),
        ("KEY=$FIRST/hunter2", "the value of KEY has a $ that only a shell would expand"),
        ('KEY="$(cat hunter2)"', "the value of KEY has a $ that only a shell"),
        ("KEY=${FIRST:?hunter2}", "the value of KEY has a $ that only a shell"),
        ("KEY=${UNSET:-${FIRST}}", "the value of KEY has a $ that only a shell"),
        ("KEY=${hunter2_${FIRST}}", "the value of KEY has a $ that only a shell"),
        (r'KEY="C:\hunter2\new"', "the value of KEY has a backslash"),
        (r'KEY="hunter2\bin"', "the value of KEY has a backslash"),
        ("FIRST=hunter2", "FIRST is set a second time"),
        ("KEY=hunter2\udce9", "this is not UTF-8"),
        pytest.param(f"KEY=hunter2{' ' * 1001}!", "this has more than 1,000 spaces", id="spaces"),
    ],
)
def test_a_fault_in_dotenv_is_named_with_its_line_and_no_value(dotenv, tmp_path, line, message):
    with pytest.raises(SetupError) as raised:
        dotenv(f"FIRST=1\n\n\n{line}\n".encode(errors="surrogateescape"))
    assert str(raised.value).startswith(f"{tmp_path}/.env, line 4: {message}")
    assert "hunter2" not in str(raised.value)


def test_a_dotenv_file_that_expands_without_bound_is_refused(dotenv):
    with pytest.raises(SetupError, match="expands the file past"):
        dotenv("A0=xx\n" + "".join(f"A{n + 1}=${{A{n}}}${{A{n}}}\n" for n in range(60)))
