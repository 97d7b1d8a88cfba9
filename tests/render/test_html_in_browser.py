"""The report as a real browser lays it out."""

import os
import shutil

import pytest

from kassay.render.html.page import page

HOSTILE = (
    "</title></style></svg>\"'><script>window.ran=1</script><img src=absent.png onerror=window.ran=1>"
    "{{7*7}}&amp;\x00\x1b[2J\u202e\ud800算子" + "W" * 200
)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
TEXTS = """
const colour = (text) => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  pen.fillStyle = text;
  pen.fillRect(0, 0, 1, 1);
  return [...pen.getImageData(0, 0, 1, 1).data];
};
const behind = (each) => {
  const own = colour(getComputedStyle(each).backgroundColor);
  return own[3] ? own : behind(each.parentElement);
};
return [...document.querySelectorAll("main *")]
  .filter((each) => !each.closest("svg") && [...each.childNodes].some((x) => x.nodeType == 3 && x.data.trim()))
  .map((each) => [each.textContent.slice(0, 30), colour(getComputedStyle(each).color), behind(each)]);
"""


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("google-chrome") or shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in (*FLAGS.split(), *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        # The page's own policy would hide a hole in the escaping.
        browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": True})
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(*results, width=1000, scheme="light"):
        (tmp_path / "r.html").write_bytes(page(results).encode())
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        browser.get((tmp_path / "r.html").as_uri())
        browser.execute_script("document.querySelectorAll('details').forEach((each) => each.open = true)")
        return browser.execute_script

    return show


def luminance(colour):
    red, green, blue = (x / 3294.6 if x <= 10 else ((x / 255 + 0.055) / 1.055) ** 2.4 for x in colour[:3])
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("copies", [1, 2])
def test_hostile_words_stay_text_and_nothing_is_fetched(browser, show, everything, copies):
    tags = "return [...document.querySelectorAll(':not(code *)')].map((x) => [x.tagName, ...x.getAttributeNames()])"
    harmless = show(*[everything("x")] * copies)(tags)
    run = show(*[everything(HOSTILE)] * copies)
    assert run(tags) == harmless
    assert run("return [window.ran, performance.getEntriesByType('resource')]") == [None, []]
    assert "<script>window.ran=1</script>" in (text := run("return document.body.innerText"))
    assert r"{{7*7}}&amp;\x00\x1b[2J\u202e\ud800算子" in text
    assert text.startswith("WRONG")
    assert browser.get_log("browser") == []


@pytest.mark.parametrize("width", [320, 740, 1400])
def test_nothing_is_wider_than_the_window(show, everything, saved, width):
    for results in ([everything(HOSTILE)], [saved("bench-engine")], [saved("bench-mock"), everything("x")]):
        run = show(*results, width=width)
        assert run("return document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_the_contrast_that_wcag_asks_for(show, everything, saved, scheme):
    texts = show(everything("x"), saved("bench-engine"), saved("bench-mock"), scheme=scheme)(TEXTS)
    assert (luminance(texts[1][2]) < 0.1) == (scheme == "dark")
    for words, *colours in texts:
        dark, light = sorted(map(luminance, colours))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, words


def test_one_wrong_element_of_two_million_is_drawn_in_its_place(show, everything):
    script = "return arguments[0].map((each) => document.querySelector(each).getBoundingClientRect().toJSON())"
    canvas, cell, ring, border = show(everything("x"), width=375)(script, [".canvas", ".cells.wf", ".ring", ".borders"])
    for box in (cell, ring):
        assert (box["x"] + box["width"] / 2 - canvas["x"]) / canvas["width"] == pytest.approx(1900 / 2048, abs=0.01)
        assert (box["y"] + box["height"] / 2 - canvas["y"]) / canvas["height"] == pytest.approx(700 / 1024, abs=0.01)
    assert cell["width"] >= 2
    assert (border["x"] - canvas["x"]) / canvas["width"] == pytest.approx(512 / 2048, abs=0.01)


def test_the_first_suspect_is_marked_on_its_line(show, everything):
    text = show(everything("x"))("return document.querySelector('.line.first').innerText")
    assert text.split() == ["1", "2", "x", "=", "'x'", "x"]
