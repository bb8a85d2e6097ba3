"""A tool that emits faster than its events are stored cannot fill the pod's memory."""

import pytest

from agentengine._internal.wire.common_pb2 import Progress
from toolpod_svc.call_handle import ProgressQueue


@pytest.mark.parametrize(("size", "kept"), [(1, 10_000), (1024 * 1024, 16)])
async def test_events_past_the_limit_are_counted_and_dropped_until_there_is_room(size, kept):
    queue = ProgressQueue()
    for number in range(kept + 3):
        queue.put(Progress(name=str(number), data=b"1" * size))
    names = [queue.take().name]
    queue.put(Progress(name="later", data=b"1"))

    while queue.not_empty.done():
        names.append(queue.take().name)
    assert (names, queue.dropped) == ([*map(str, range(kept)), "later"], 3)
