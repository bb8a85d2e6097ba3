"""`call_tool` runs one tool in this process, with the run context that you give it."""

import pytest
from bookshop.main import Visit, look_up_order, refund_order, track_parcel

from agentengine_testing import call_tool


@pytest.fixture(autouse=True)
def empty_ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_unknown_order_is_an_answer_for_the_model():
    assert call_tool(track_parcel, order_id="B-0") == "There is no order B-0."


def test_an_order_is_refunded_only_after_it_was_looked_up():
    visit = Visit()
    assert "Look the order up first" in call_tool(refund_order, visit, order_id="B-1001", amount=24)
    call_tool(look_up_order, visit, order_id="B-1001")
    assert visit.checked_orders == ["B-1001"]
    assert call_tool(refund_order, visit, order_id="B-1001", amount=24) == "Refunded $24.00."


def test_refunds_never_add_up_to_more_than_the_price():
    visit = Visit(checked_orders=["B-1001"])
    assert call_tool(refund_order, visit, order_id="B-1001", amount=20) == "Refunded $20.00."
    assert "at most $4.00" in call_tool(refund_order, visit, order_id="B-1001", amount=20)
