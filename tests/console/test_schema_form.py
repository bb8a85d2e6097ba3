"""The form that the console makes from a JSON Schema."""

import enum
import json
from typing import Literal

import pydantic
from agents.strict_schema import ensure_strict_json_schema
from playwright.sync_api import expect

SHOW = """async ([schema, initial]) => {
    const { schemaForm } = await import("/console/parts/schema-form.js");
    const { parse } = await import("/console/lib/json.js");
    const options = { label: "Input", initial: initial ? parse(initial) : undefined };
    window.form = schemaForm(parse(schema), options);
    document.querySelector("main").replaceChildren(form.element);
}"""
READ = "() => { try { return JSON.stringify(form.value()) } catch (error) { return error.message } }"


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Line(pydantic.BaseModel):
    item: str
    count: int = 1


class Order(pydantic.BaseModel):
    id: int = pydantic.Field(description="The order's <b>number</b>.")
    price: float
    speed: Speed
    lines: list[Line]
    gift: bool = False
    memo: str | None = None
    currency: Literal["EUR", "USD"] = "EUR"
    code: int | str = 0
    follows: "Order | None" = None


def show(tab, schema, initial=None):
    tab.open("nowhere")
    tab.sees("There is no such page")
    tab.page.evaluate(SHOW, [json.dumps(schema), initial])
    return lambda label: tab.page.get_by_label(label, exact=True)


def test_an_empty_form_names_its_missing_values_and_leaves_defaults_to_the_app(tab):
    field = show(tab, Order.model_json_schema())
    tab.sees("The order's <b>number</b>.")
    expect(field("currency").locator(":checked")).to_have_text("EUR")
    assert tab.page.evaluate(READ) == "id needs a value."
    field("id").fill(str(2**70))
    field("price").fill("1,5")
    assert tab.page.evaluate(READ) == "price is not a number. Write one such as 12.5."
    field("price").fill("1.50")
    field("speed").select_option("fast")
    for index, item in enumerate(["tea", "rum"]):
        field("Add to lines").click()
        field(f"lines[{index}].item").fill(item)
    field("Remove lines[0]").click()
    filled = f'{{"id":{2**70},"price":1.50,"speed":"fast","lines":[{{"item":"rum"}}]'
    assert tab.page.evaluate(READ) == filled + "}"

    field("gift").select_option("Yes")
    field("memo").fill("Hi")
    field("code").fill("A7")
    assert tab.page.evaluate(READ).startswith("code is not JSON.")
    field("code").fill('"A7"')
    assert tab.page.evaluate(READ) == filled + ',"gift":true,"memo":"Hi","code":"A7"}'


def test_a_field_that_is_not_touched_keeps_its_exact_value(tab):
    given = (
        '{"id":9007199254740993,"price":1.0,"speed":"warp","lines":[{"item":"a\\r\\nb","count":"2"}],'
        '"gift":false,"memo":"Hi","currency":"USD","code":1e3,"follows":null,"__proto__":{"x":0.10}}'
    )
    field = show(tab, ensure_strict_json_schema(Order.model_json_schema()), given)
    field("memo is null").check()
    assert tab.page.evaluate(READ) == given.replace('"Hi"', "null")

    field("Edit as JSON").check()
    box = field("Input, as JSON")
    box.fill(box.input_value().replace("USD", "EUR") + "oops")
    field("Edit as JSON").click()
    tab.sees("Input is not JSON.")
    box.fill(box.input_value().removesuffix("oops"))
    field("Edit as JSON").uncheck()
    expect(field("currency").locator(":checked")).to_have_text("EUR")
    assert tab.page.evaluate(READ) == given.replace('"Hi"', "null").replace("USD", "EUR")
