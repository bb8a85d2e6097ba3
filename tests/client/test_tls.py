"""The client checks the certificate of whatever kind of target it is given."""

import contextlib

import pytest
import trustme

from agentengine.client import AsyncClient, Client, errors
from tests.client.relay import Relay
from tests.support.stack import until

AUTHORITY = trustme.CA()


@pytest.fixture
def authority(tmp_path):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


@pytest.fixture
def serving(stack):
    with contextlib.ExitStack() as running:
        yield lambda name, by=AUTHORITY: running.enter_context(
            contextlib.closing(Relay(stack.services.address, by.issue_cert(name)))
        )


async def test_each_address_of_a_list_is_reached_over_tls(serving, authority):
    one, two = serving("127.0.0.1"), serving("127.0.0.1")
    target = f"ipv4:{one.address},{two.address}"

    with Client(target, tls_ca=authority) as client:
        until(lambda: client.list_apps() and one.calls["ListApps"] and two.calls["ListApps"])
    for address in (target, one.address, f"dns:///{one.address}"):
        async with AsyncClient(address, tls_ca=authority) as client:
            assert (await client.list_apps()).apps


@pytest.mark.parametrize("target", ["{0}", "ipv4:{0},{0}"])
def test_a_certificate_for_another_name_or_from_another_authority_is_rejected(serving, authority, target):
    for impostor in (serving("elsewhere.example"), serving("127.0.0.1", trustme.CA())):
        with (
            Client(target.format(impostor.address), tls_ca=authority) as client,
            pytest.raises(errors.Unreachable, match="serves TLS for that name"),
        ):
            client.list_apps()
        assert not impostor.calls


def test_plain_text_to_a_tls_port_says_what_is_missing(serving):
    with Client(serving("127.0.0.1").address) as client, pytest.raises(errors.Unreachable, match="--tls-ca"):
        client.list_apps()
