"""`make check` compares the protos with those of every release. Here that is shown to fail."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.promises.stores import RELEASES, releases

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.parametrize("release", releases())
@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("v1/agent_service.proto", "  rpc ListApps(", "  rpc GetApps(", 'RPC "ListApps"'),
        ("v1/memory_service.proto", "string content = 5", "string text = 5", 'changed name from "content"'),
        # The services' own messages are private. The first release's stores test a held `ModelOutput`.
        ("_internal/wire/toolpod.proto", "string mcp_server = 3", "string mcp_server = 99", ""),
        ("v1/memory_service.proto", "string content = 5;", "string content = 5; string more = 99;", ""),
    ],
)
def test_buf_refuses_a_change_and_allows_an_addition(tmp_path, release, file, old, new, complaint):
    shutil.copy(REPOSITORY / "buf.yaml", tmp_path)
    proto = shutil.copytree(REPOSITORY / "protos", tmp_path / "protos") / "agentengine" / file
    assert old in proto.read_text()
    proto.write_text(proto.read_text().replace(old, new))

    buf = [
        Path(sys.executable).with_name("buf"),
        "breaking",
        "--against",
        RELEASES / release / "protos.binpb",
    ]
    result = subprocess.run(buf, cwd=tmp_path, capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (100 if complaint else 0, ""), result.stdout
    assert complaint in result.stdout
