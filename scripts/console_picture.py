"""Makes the manual's pictures of the console, from a turn of the insurance template on a scripted model."""

import contextlib
import os
import random
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from agentengine_cli.commands.create import create_app
from agentengine_cli.local.services import LocalServices
from agentengine_testing import Call, Reply, ScriptedProvider
from engine_svc.store import usage_totals
from engine_svc.store.records import Detail, Execution, now

DOCS = Path(__file__).parents[1] / "docs" / "images"
CLAIM = "A stone cracked my windshield, and the repair cost $900. Please file a claim on AUTO-1001."
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


def delayed_reply(seconds: float, tokens: int, *parts: str | Call) -> Callable[[object], Reply]:
    """Return a step whose reply takes about as long as a real model's."""

    def reply(request: object) -> Reply:
        time.sleep(seconds)
        return Reply(*parts, usage={"input_tokens": tokens, "output_tokens": round(seconds * 60)})

    return reply


def write_script(provider: ScriptedProvider) -> None:
    policy = {"policy_id": "AUTO-1001"}
    claim = Call("file_claim", policy | {"description": "Cracked windshield", "loss": 900})
    assess = Call("assess_risk", {"input": "AUTO-1001: cracked windshield, $900"})
    provider.script(
        delayed_reply(0.4, 212, Call("transfer_to_claims")),
        delayed_reply(0.9, 388, "I'll file the claim and have its risk assessed.", claim, assess),
        delayed_reply(0.5, 131, Call("list_claims", policy)),
        delayed_reply(0.6, 204, "Low risk: it is the policy's only claim."),
        delayed_reply(
            0.7,
            547,
            "The risk is low. I'll pay $900 less your $250 deductible.",
            Call("pay_claim", {"claim_id": 1, "amount": 650}),
        ),
        delayed_reply(0.8, 611, "Claim 1 is paid: $650, after your $250 deductible."),
    )


def add_fake_usage(store: Path) -> None:
    """Add invented calls to the usage totals of the last 30 days."""
    # Each model's price is in nanodollars for a token.
    models, rng = {"large": 2400, "reasoning": 3600, "small": 500}, random.Random(1)
    with contextlib.closing(sqlite3.connect(store, timeout=30)) as db, db:
        for days_ago in range(30):
            day = now() - days_ago * 86_400 * 10**6
            is_weekend = time.gmtime(day // 10**6).tm_wday > 4
            for _ in range(rng.randint(400, 500) * (60 - days_ago) // (150 if is_weekend else 60)):
                user, [model] = (
                    f"u-{1040 + int(rng.expovariate(0.2))}",
                    rng.choices(list(models), (3, 1, 5)),
                )
                tokens = rng.randint(2000, 20_000)
                used = Detail(
                    usage=(tokens, tokens // 3, tokens // 9, tokens // 40), cost=tokens * models[model]
                )
                turn = Execution("", "", "insurance", user, "completed", "", 0, day, day)
                for each in usage_totals.add(turn, day, model, "", used):
                    db.execute(each.sql, each.parameters)


def take_screenshots(page: Page) -> None:
    page.get_by_label("Message").fill(CLAIM)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Approve").wait_for()
    page.get_by_role("link", name="Timeline").click()
    page.get_by_label("Fold long waits").wait_for()
    page.mouse.move(0, 0)
    page.screenshot(path=DOCS / "console.png")
    page.get_by_role("link", name="Inbox").click()
    page.get_by_role("heading", name="Inbox").wait_for()
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("amount", exact=True).fill("600")
    page.set_viewport_size({"width": 1280, "height": 640})
    page.mouse.move(0, 0)
    page.screenshot(path=DOCS / "inbox.png")
    page.set_viewport_size({"width": 1280, "height": 920})
    page.get_by_role("link", name="Usage").click()
    page.get_by_role("table").wait_for()
    page.get_by_role("list", name="Legend").wait_for()
    page.mouse.move(0, 0)
    page.screenshot(path=DOCS / "usage.png", animations="disabled")


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("chromium is not on PATH. Install it first.")
    with tempfile.TemporaryDirectory() as folder, ScriptedProvider() as provider:
        create_app("insurance-agent-openai", "insurance", Path(folder))
        write_script(provider)
        model = {"OPENAI_API_KEY": "scripted", "OPENAI_BASE_URL": provider.base_url, "no_proxy": "127.0.0.1"}
        with LocalServices(Path(folder), environ=os.environ | model) as services, sync_playwright() as driver:
            add_fake_usage(services.store_path)
            browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
            page = browser.new_page(viewport={"width": 1280, "height": 880}, device_scale_factor=1.5)
            page.goto(f"{services.http_url}/#/chat?user=u-1042")
            take_screenshots(page)


if __name__ == "__main__":
    main()
