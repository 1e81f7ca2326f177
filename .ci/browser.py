"""Uses a report in headless Chromium, as a reader would.

Usage: browser.py FILE TABLE NEIGHBOUR [TEXT...]
TABLE must be next to NEIGHBOUR in lineage, and each TEXT must be on the page as it is.
In a report of several connections, the page is that of the first in the overview.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Literal

from playwright.sync_api import Browser, Page, expect, sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
Scheme = Literal["light", "dark"]
SCREENS: list[tuple[int, Scheme]] = [
    (1280, "light"),
    (1280, "dark"),
    (400, "light"),
    (400, "dark"),
]

# The lowest contrast, by WCAG's formula, of any visible text with what lies behind it.
LOWEST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
    .reduce((sum, part, place) => sum + part * [0.2126, 0.7152, 0.0722][place], 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const hasText = (element) => element.checkVisibility()
    && [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  return Math.min(...[...document.body.querySelectorAll("*")].filter(hasText).map((element) => {
    const style = getComputedStyle(element);
    const ratio = light(element instanceof SVGElement ? style.fill : style.color) / light(behind(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def check_readable(page: Page, picture: str, scrolled: str) -> None:
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{picture}.png", full_page=scrolled == "html")
    excess = page.locator(scrolled).evaluate("e => e.scrollWidth - e.clientWidth")
    assert excess <= 0, f"{picture} scrolls sideways by {excess} pixels"
    contrast = page.evaluate(LOWEST_CONTRAST)
    assert contrast >= 4.5, f"{picture} has text with a contrast of {contrast}"


def unfold_all(page: Page) -> None:
    for summary in page.locator("summary").all():
        summary.press("Enter")
    expect(page.locator("details:not([open])")).to_have_count(0)


def search_by_keyboard(page: Page, table: str) -> None:
    """Leaves the table's details open."""
    rows = page.locator("#rows a")
    assert rows.count() > 1
    page.keyboard.press("/")
    page.keyboard.type("no-such-table")
    expect(rows).to_have_count(0)
    expect(page.get_by_role("status")).to_have_text("No table matches.")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(table.upper())
    expect(rows).to_have_text([table])
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#detail-heading")).to_have_text(table)


def follow_lineage(page: Page, neighbour: str) -> None:
    box = page.locator(".graph").get_by_role("link", name=neighbour, exact=True)
    box.press("Enter")
    expect(page.locator("#detail-heading")).to_have_text(neighbour)
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator("#rows a")).to_be_focused()


def check_screen(browser: Browser, width: int, scheme: Scheme) -> None:
    file, table, neighbour, *texts = sys.argv[1:]
    address = Path(file).resolve().as_uri()
    picture = f"{Path(file).stem}-{width}-{scheme}"
    page = browser.new_page(
        viewport={"width": width, "height": 860}, color_scheme=scheme, offline=True
    )
    faults: list[str] = []
    requests: set[str] = set()
    page.on("pageerror", lambda error: faults.append(error.message))
    # Whatever the Content-Security-Policy blocks is logged here.
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.add(request.url.split("#")[0]))
    page.goto(address)
    addresses = {address}
    is_overview = page.locator("#view").count() > 0
    if is_overview:
        check_readable(page, f"{picture}-list", "html")
        page.locator("tbody a").first.click()
        expect(page.get_by_role("link", name="All connections")).to_be_visible()
        addresses.add(page.url)

    check_readable(page, picture, "html")
    unfold_all(page)
    check_readable(page, f"{picture}-unfolded", "html")
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)
    search_by_keyboard(page, table)
    check_readable(page, f"{picture}-table", "dialog")
    strays = "img, iframe, script:not(body > script, #view > #data)"
    expect(page.locator(strays)).to_have_count(0)
    expect(page.locator("script")).to_have_count(3 if is_overview else 2)
    link_to_table = page.url
    follow_lineage(page, neighbour)

    page.goto("about:blank")
    page.goto(link_to_table)
    expect(page.locator("#detail-heading")).to_have_text(table)
    assert not faults, faults
    assert requests == addresses, requests

    # Without the policy, even an offline page could fetch this.
    fetch = "fetch('data:,x').then(() => 'allowed', () => 'refused')"
    assert page.evaluate(fetch) == "refused"
    page.close()


def main() -> None:
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        for width, scheme in SCREENS:
            check_screen(browser, width, scheme)
        browser.close()


if __name__ == "__main__":
    main()
