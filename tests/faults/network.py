"""Proxies in a process of their own.

Beside the clients and the model they would wait for the interpreter's lock. On a busy machine a new
connection then takes seconds, which is a partition that no fault has logged.
"""

import multiprocessing
from multiprocessing.managers import BaseManager, BaseProxy

from tests.support.proxy import Proxy

_METHODS = ("cut", "black_hole", "heal", "lose_commit_answer")


class _Remote(BaseProxy):
    _exposed_ = (*_METHODS, "__getattribute__")

    def __getattr__(self, name):
        if name in _METHODS:
            return lambda *args, **kwargs: self._callmethod(name, args, kwargs)
        return self._callmethod("__getattribute__", (name,))


class Network(BaseManager):
    """`proxy(port)` starts a proxy, which lasts until the network's `with` block ends."""

    def __init__(self):
        super().__init__(ctx=multiprocessing.get_context("forkserver"))


def _start(target_port):
    return Proxy(target_port).__enter__()


Network.register("proxy", _start, _Remote)
