"""The report, as headless Chromium shows it."""

import shutil
from collections import Counter
from itertools import product

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import hotdist
from hotdist.execution import InlineRunner
from tests.model.tickets import SHARED, tickets, write_table, write_tickets


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Write a report and open it. It must fetch nothing, log nothing, and fit the window."""
    page, events = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))

    def open_report(model, sources):
        hotdist.report(model, sources, tmp_path / "report.html", cluster=InlineRunner())
        page.goto((tmp_path / "report.html").as_uri())
        assert [event for event in events if not event.startswith("data:")] == [page.url]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 1200
        return page

    yield open_report
    page.close()


def train(rows, **options):
    return hotdist.train(rows, cluster=InlineRunner(), **options)


def test_the_figures_are_those_of_the_models_answers(show, model, test_file):
    texts, labels = tickets(600, seed=1)
    pairs = [
        (t.split("/"), p.split("/")) for t, p in zip(labels, model.predict(texts), strict=True)
    ]
    page = show(model, test_file)

    assert page.locator("img").count() == 2
    assert page.inner_text("#error") == f"{sum(t != p for t, p in pairs) / 600:.2%}"
    shipping = [(true, chosen) for true, chosen in pairs if true[0] == "shipping"]
    missed = sum(chosen[0] != "shipping" for _, chosen in shipping)
    errors = sum(true != chosen for true, chosen in shipping)
    line = page.locator("summary", has_text="shipping").inner_text().split()
    assert line[2:5] == [str(len(shipping)), str(missed), str(errors)]
    forks = Counter((true[0], chosen[0]) for true, chosen in pairs if true[0] != chosen[0])
    listed = [row.split("\t") for row in page.locator("#siblings tr").all_inner_texts()[1:]]
    top = {(t, c): int(n) for t, c, n, _ in listed if t in SHARED}
    assert len(top) > 2
    assert top.items() <= forks.items()


def test_the_heat_map_holds_the_cosines_of_the_weights(show, model):
    names = [model.taxonomy.names[node] for node in model.scorer.tree.nodes]
    above, below = (model.scorer.weights[:, names.index(n)] for n in ("billing", "billing/refund"))
    cosine = above @ below / np.linalg.norm(above) / np.linalg.norm(below)
    page = show(model, None)
    title = page.locator(".strip > span", has_text="refund").get_attribute("title")
    assert title == f"billing/refund\n{cosine:+.3f} with billing"
    assert "No labelled rows" in page.inner_text(".warning")


def test_labels_stay_text(show, tmp_path):
    names = [
        "<script>document.title = 1</script>",
        '"><img src=x>',
        "&amp; {{ 1 + 1 }}",
        "長" * 300,
    ]
    columns = {"text": ["aa", "bb", "cc", "dd"], "top": [*names[:2]] * 2, "sub": names}
    rows = write_table(tmp_path / "rows.csv", **columns)
    model = train(rows, label_columns=["top", "sub"], text_columns=["text"])
    page = show(model, write_table(tmp_path / "<b>.csv", **columns | {"text": ["aa"] * 4}))
    assert page.locator("script, p b, img:not([alt])").count() == 0
    assert all(name in page.inner_text("#tree") for name in names)


def test_an_unfinished_uncalibrated_flat_model_is_called_so(show, test_file):
    page = show(train(test_file, method="flat", max_rounds=1, calibrate=False), test_file)
    assert "did not converge in 1 round." in page.inner_text("#bounds .warning")
    assert "not calibrated" in page.inner_text("#calibration .warning")


def test_a_tuned_model_shows_its_leaderboard(show, tmp_path):
    rows = write_tickets(tmp_path / "rows.csv", 300, seed=3)
    hotdist.tune(rows, tmp_path / "tuned", cluster=InlineRunner(), budget_seconds=3)
    board = hotdist.Model.load(tmp_path / "tuned").training["leaderboard"]
    shown = show(tmp_path / "tuned", rows).locator("#leaderboard td:nth-child(2)")
    assert shown.all_inner_texts() == [entry["name"] for entry in board]


def test_two_thousand_nodes_make_a_short_page_that_opens_node_by_node(show, tmp_path):
    paths = [(f"a{i}", f"b{j}", f"c{k}") for i, j, k in product(range(12), repeat=3)]
    paths += [("wide", f"d{i}") for i in range(120)]
    texts = [" ".join(path[-2:] if row % 9 == 0 else path) for row, path in enumerate(paths)]
    rows = write_table(tmp_path / "rows.csv", text=texts, label=list(map("/".join, paths)))
    page = show(train(rows, max_rounds=5, calibrate=False), rows)

    assert page.locator(".line:not(.heading)").count() == 2005
    assert page.locator(".strip > span").count() == 2005 - 13
    assert page.evaluate("document.body.scrollHeight") < 5 * 800
    assert page.locator(".line:visible").count() == 1 + 13
    page.locator("summary", has_text="a3").click()
    assert page.locator(".line:visible").count() == 1 + 13 + 12
    assert (tmp_path / "report.html").stat().st_size < 2e6
