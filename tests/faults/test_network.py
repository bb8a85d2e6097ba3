"""The proxy's one-way cut. A run would not notice if it passed or held both directions."""

import socket

import pytest

from tests.support.proxy import Proxy


@pytest.mark.parametrize("held", ["requests", "answers"])
def test_a_one_way_cut_holds_one_direction_until_it_heals(held):
    with socket.create_server(("127.0.0.1", 0)) as listener, Proxy(listener.getsockname()[1]) as proxy:
        proxy.black_hole(only=held)
        with socket.create_connection(("127.0.0.1", proxy.port)) as client, listener.accept()[0] as server:
            unheard, heard = (client, server) if held == "requests" else (server, client)
            unheard.sendall(b"held")
            heard.sendall(b"passed")

            assert unheard.recv(100) == b"passed"
            heard.settimeout(0.1)
            with pytest.raises(TimeoutError):
                heard.recv(100)

            proxy.heal()
            heard.settimeout(60)
            assert heard.recv(100) == b"held"
