"""The run context as JSON, and the merging of changes to it."""

import copy
import dataclasses
import datetime
import threading

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentengine._internal.config.placeholders import placeholder
from agentengine._internal.json_changes import Change, apply, diff, with_defaults
from agentengine_adapter.run_context import ContextError, dump, load, problems, update


class Database:
    pass


@dataclasses.dataclass
class Address:
    city: str
    token: pydantic.SecretStr = dataclasses.field(default_factory=lambda: pydantic.SecretStr("own"))


@dataclasses.dataclass
class Customer:
    address: Address
    since: datetime.date = datetime.date(2020, 1, 1)
    tags: list[str] = dataclasses.field(default_factory=list)
    database: Database = dataclasses.field(default_factory=Database)
    visits: int = dataclasses.field(default=0, init=False)


class Profile(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, arbitrary_types_allowed=True, extra="allow")
    user_name: str = pydantic.Field(alias="userName")
    password: pydantic.SecretStr = pydantic.SecretStr("own")
    cache: dict = pydantic.Field(default_factory=dict, exclude=True)
    database: Database = pydantic.Field(default_factory=Database)


@dataclasses.dataclass(frozen=True)
class Frozen:
    count: int = 0


def test_a_dataclass_crosses_with_its_types_and_without_its_secrets_and_clients():
    data = {"address": {"city": "Oslo"}, "since": "2030-01-02", "tags": ["a"], "visits": 3}
    customer = load(Customer, data | {"address": {"city": "Oslo", "token": "sent"}, "database": "sent"})
    assert (customer.since, customer.visits) == (datetime.date(2030, 1, 2), 3)
    assert (customer.address.token.get_secret_value(), type(customer.database)) == ("own", Database)
    assert dump(customer) == data


@pytest.mark.parametrize("name", ["userName", "user_name"])
def test_a_model_takes_a_field_by_its_alias_or_its_name_and_keeps_extras(name):
    profile = load(Profile, {name: "ada", "password": "sent", "cache": {"a": 1}, "mood": "fine"})
    assert (profile.password.get_secret_value(), profile.cache) == ("own", {})
    assert dump(profile) == {"user_name": "ada", "mood": "fine"}


def test_a_dict_leaves_behind_what_is_secret_or_has_no_json_form():
    context = {"a": 1, "lock": threading.Lock(), "key": pydantic.SecretStr("x"), "url": placeholder("DB_URL")}
    assert dump(context) == {"a": 1}


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        (Customer, {}, "address: Field required"),
        (Customer, {"address": {"city": ["hunter2"]}}, "address: city: Input should be a valid string"),
        (Profile, {"userName": ["hunter2"]}, "user_name: Input should be a valid string"),
    ],
)
def test_what_does_not_fit_is_named_and_not_quoted(kind, data, message):
    with pytest.raises(ContextError) as error:
        load(kind, data)
    assert str(error.value) == message


def test_a_field_that_stays_behind_needs_a_default():
    inner = dataclasses.make_dataclass("Inner", [("key", pydantic.SecretStr)])
    outer = dataclasses.make_dataclass("Outer", [("inner", inner), ("database", Database)])
    assert [each.split()[0] for each in problems(outer)] == ["Inner.key", "Outer.database"]
    assert [*problems(Customer), *problems(Profile), *problems(dict)] == []
    assert "Database has no JSON form" in next(problems(Database))


def test_an_update_keeps_the_objects_that_the_code_holds():
    customer = load(Customer, {"address": {"city": "Oslo"}})
    held = customer.address, customer.address.token, customer.tags, customer.database
    update(customer, dump(customer) | {"address": {"city": "Bergen"}, "tags": ["new"]})
    assert (customer.address.city, customer.tags) == ("Bergen", ["new"])
    now = customer.address, customer.address.token, customer.tags, customer.database
    assert list(map(id, now)) == list(map(id, held))


def test_a_frozen_context_can_be_updated():
    profile, frozen = load(Profile, {"userName": "ada", "mood": "fine"}), Frozen()
    update(profile, {"user_name": "bob", "age": 3})
    update(frozen, {"count": 1})
    assert (dump(profile), frozen.count) == ({"user_name": "bob", "age": 3}, 1)


KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 2.5, "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES))
def test_the_changes_between_two_objects_turn_one_into_the_other(before, after):
    changes = msgspec.json.decode(msgspec.json.encode(diff(before, after)), type=list[Change])
    target = copy.deepcopy(before)
    assert apply(target, changes) == []
    assert msgspec.json.encode(target, order="sorted") == msgspec.json.encode(after, order="sorted")


@pytest.mark.parametrize(
    ("before", "first", "second", "merged", "conflicts"),
    [
        ({"a": 0, "b": 0}, {"a": 1, "b": 0}, {"a": 0, "b": 2}, {"a": 1, "b": 2}, []),
        ({"a": [0]}, {"a": [0, 1]}, {"a": [0, 2]}, {"a": [0, 1, 2]}, []),
        ({}, {"a": {"b": [1]}}, {"a": {"b": [2]}}, {"a": {"b": [1, 2]}}, []),
        ({"a": None}, {"a": [1]}, {"a": [2]}, {"a": [2]}, ["a"]),
        ({"a": {"b": 0}}, {"a": {"b": 1}}, {"a": {"b": 2}}, {"a": {"b": 2}}, ["a.b"]),
        ({"a": 0}, {"a": 1}, {"a": 1}, {"a": 1}, ["a"]),
        ({"a": 0}, {"a": 1}, {}, {}, ["a"]),
        ({"a": 0}, {}, {"a": 1}, {"a": 1}, ["a"]),
        ({"a": [0]}, {"a": [0, 1]}, {"a": []}, {"a": []}, ["a"]),
    ],
)
def test_changes_made_side_by_side_are_merged_and_a_lost_one_is_named(
    before, first, second, merged, conflicts
):
    target = copy.deepcopy(first)
    assert (apply(target, diff(before, second)), target) == (conflicts, merged)


def test_a_default_that_the_target_lacks_comes_along_with_a_change_to_it():
    held, before = {"a": {"x": 1}}, {"a": {"x": 1, "items": ["bag"]}, "b": {"y": 1, "z": 2}, "c": 0}
    after = {"a": {"x": 1, "items": ["bag", "tea"]}, "b": {"y": 5, "z": 2}, "c": 0}
    assert apply(held, with_defaults(diff(before, after), before, held)) == []
    assert held == {"a": after["a"], "b": after["b"]}
