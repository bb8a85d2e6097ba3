"""On SIGUSR2, a process that has this on its path prints how many of its live values name the patient."""

import gc
import os
import signal


def count(*_):
    from google.protobuf.message import Message

    gc.collect()
    unseen, seen, found = gc.get_objects(), {}, 0
    while unseen:
        each = unseen.pop()
        if id(each) not in seen:
            seen[id(each)] = each
            unseen += gc.get_referents(each)
            value = each.SerializeToString() if issubclass(type(each), Message) else each
            if type(value) in (str, bytes, bytearray):
                whole = value.encode(errors="replace") if type(value) is str else value
                found += b"<" in whole and b":%b>" % b"remembered"[::-1] in whole
    os.write(1, b"Values that name the patient: %d\n" % found)


signal.signal(signal.SIGUSR2, count)
