"""The console as a person uses it: follows a live run, decides on refunds, and sees what comes of it."""

import json
import re
from pathlib import Path

from playwright.sync_api import Browser, Locator, Page, expect

from chromium import chromium
from shop import DAMAGED, MARKUP, OFF_TOPIC, WHERE, Model, console, goppi, write_job

PATIENCE_MS = 60_000
JOB = Path("refunds")


def watched_page(browser: Browser, url: str, faults: list[str]) -> Page:
    """A page whose script errors, breaches of the content policy and foreign requests go to `faults`."""
    page = browser.new_context(locale="en-US").new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda note: faults.append(note.text) if "Security Policy" in note.text else None)
    page.on("request", lambda request: None if request.url.startswith(url) else faults.append(request.url))
    page.goto(url)
    return page


def case(page: Page, item: str) -> Locator:
    return page.locator("article", has_text=item)


def waiting() -> dict[str, str]:
    return {approval["item"]: approval["id"] for approval in json.loads(goppi(JOB, "approvals", "--json"))}


def follows_the_run(page: Page, model: Model) -> None:
    expect(page.locator("#completed")).to_have_text("0")
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    model.gate.set()
    expect(page.locator("#completed")).to_have_text("2")
    expect(page.get_by_text("Waiting for a person: 5")).to_be_visible()
    page.get_by_role("link", name="The model declined").click()
    expect(page.locator("#found tbody tr")).to_have_text([re.compile("REQ-0008")])


def approves_one_and_denies_another(page: Page) -> None:
    page.get_by_role("link", name="Open the inbox").click()
    for evidence in ["ORD-0001", "Damaged on arrival", "The policy covers goods", "Desk lamp", "46000"]:
        expect(case(page, "REQ-0001")).to_contain_text(evidence)
    case(page, "REQ-0001").get_by_role("link", name="Approve").click()
    page.get_by_label("Your name").fill("Kim")
    page.get_by_role("button", name="Approve (1)").click()
    expect(page.locator("#settled li", has_text="REQ-0001")).to_contain_text(re.compile("Done.*Kim", re.DOTALL))

    case(page, "REQ-0002").get_by_role("link", name="Deny").click()
    page.get_by_label("Reason").fill("Past the return window")
    page.get_by_role("button", name="Deny (1)").click()
    page.locator("#settled").get_by_role("link", name="REQ-0002").click()
    expect(page.locator(".report strong")).to_have_text("not refunded")
    expect(page.locator(".timeline .write_denied")).to_contain_text(
        re.compile("Kim.*Past the return window", re.DOTALL)
    )


def explains_a_stale_decision(page: Page, url: str) -> None:
    inbox = page.context.new_page()
    inbox.goto(f"{url}inbox")
    page.goto(f"{url}decide?action=approve&id={waiting()['REQ-0003']}")
    goppi(JOB, "deny", "--item", "REQ-0003", "--by", "Lee")
    expect(case(inbox, "REQ-0003").get_by_text("no longer open")).to_be_visible()
    inbox.close()
    page.get_by_role("button", name="Approve (1)").click()
    expect(page.locator("main")).to_contain_text(re.compile("Nothing was changed.*Lee decided", re.DOTALL))


def approves_two_by_keyboard(page: Page, url: str) -> None:
    page.goto(f"{url}inbox")
    for key in "jxjxa":
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Approve (2)")).to_be_visible()
    page.wait_for_load_state()
    for key in ["a", "y", "Enter", "Space"]:
        page.keyboard.press(key)
    page.get_by_label("Your name").press("Enter")
    assert len(waiting()) == 2, "a stray key made a decision"
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("Approved: 2.")).to_be_visible()


def shows_markup_as_text(page: Page, url: str) -> None:
    page.goto(f"{url}item?id=REQ-0006")
    page.locator("summary", has_text="Result").click()
    expect(page.locator("details[open]")).to_contain_text(MARKUP)
    expect(page.locator(".report td").first).to_have_text(MARKUP)
    expect(page.locator("main img, #planted")).to_have_count(0)


def undoes_a_refund(page: Page, url: str) -> None:
    page.goto(f"{url}item?id=REQ-0001")
    page.get_by_role("link", name="Undo").click()
    page.get_by_role("button", name="Undo (1)").click()
    case(page, "cancel_refund").get_by_role("link", name="Approve").click()
    page.get_by_role("button", name="Approve (1)").click()
    expect(page.locator("#settled li", has_text="REQ-0001").filter(has_text="Undone")).to_be_visible()


def exports_and_verifies(page: Page, url: str) -> None:
    page.goto(url)
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert "REQ-0008" in download.value.path().read_text(encoding="utf-8")
    page.get_by_role("link", name="Audit").click()
    expect(page.get_by_text("The log is sound")).to_be_visible()


def fits_a_phone_in_korean(page: Page, url: str) -> None:
    page.get_by_role("link", name="한국어").click()
    page.set_viewport_size({"width": 360, "height": 740})
    for address in ["", "item?id=REQ-0006", "inbox", "audit", "runs", "evaluations"]:
        page.goto(url + address)
        expect(page.get_by_role("link", name="결재함", exact=True)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, f"{address} scrolls sideways"
    assert [cookie["name"] for cookie in page.context.cookies()] == ["goppi_lang"]


def main() -> None:
    expect.set_options(timeout=PATIENCE_MS)
    write_job(JOB, [DAMAGED] * 5 + [WHERE, WHERE, OFF_TOPIC], marked_up=6)
    model = Model()
    model.gate.clear()
    faults: list[str] = []
    with chromium() as browser:
        with console(JOB, "run", "--ui") as (url, run):
            page = watched_page(browser, url, faults)
            follows_the_run(page, model)
            approves_one_and_denies_another(page)
            explains_a_stale_decision(page, url)
            approves_two_by_keyboard(page, url)
            page.goto(url)
            expect(page.locator("#completed")).to_have_text("7")
            page.close()
            assert run.wait() == 1
        refunded = {path.stem for path in (JOB / "reports").iterdir() if "**refunded**" in path.read_text("utf-8")}
        assert refunded == {"REQ-0001", "REQ-0004", "REQ-0005"}, refunded

        with console(JOB, "ui") as (url, _):
            page = watched_page(browser, url, faults)
            shows_markup_as_text(page, url)
            undoes_a_refund(page, url)
            exports_and_verifies(page, url)
            fits_a_phone_in_korean(page, url)
            page.goto(url)
        expect(page.locator("#offline")).to_be_visible()
    assert not faults, faults
    print("The console works in Chromium.")


if __name__ == "__main__":
    main()
