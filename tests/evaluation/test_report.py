"""The report, as headless Chromium shows it."""

import shutil
from collections import Counter
from itertools import product

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import hotdist
from hotdist.execution import InlineRunner
from tests.model.tickets import SHARED, tickets, write_table, write_tickets

pytestmark = pytest.mark.slow  # these drive a browser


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
    page.on("pageerror", lambda error: events.append(error.message))

    def open_report(model, sources, **options):
        out = tmp_path / "report.html"
        hotdist.report(model, sources, out, cluster=InlineRunner(), overwrite=True, **options)
        events.clear()
        page.goto(out.as_uri())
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
    line = page.locator("#tree summary", has_text="shipping").inner_text().split()
    assert line[2:5] == [str(len(shipping)), str(missed), str(errors)]
    forks = Counter((true[0], chosen[0]) for true, chosen in pairs if true[0] != chosen[0])
    listed = [row.split("\n") for row in page.locator("#commonest summary").all_inner_texts()]
    top = {(t, c): int(n) for t, c, n, _ in listed if t in SHARED}
    assert len(top) > 2
    assert top.items() <= forks.items()


def test_the_heat_map_holds_the_cosines_of_the_weights(show, model):
    names = [model.taxonomy.names[node] for node in model.scorer.tree.nodes]
    weights = model.scorer.weights_of(np.arange(len(names))).toarray().T
    above, below = (weights[:, names.index(name)] for name in ("billing", "billing/refund"))
    cosine = above @ below / np.linalg.norm(above) / np.linalg.norm(below)
    page = show(model, None)
    title = page.locator(".strip > span", has_text="refund").get_attribute("title")
    assert title == f"refund\n{cosine:+.3f} with billing"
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
    texts = {"text": [f"aa {name} <!--" for name in names], "id": names}
    source = write_table(tmp_path / "<b>.csv", **columns | texts)
    page = show(model, source, id_column="id", texts=True)
    assert page.locator("p b, td b, img:not([alt])").count() == 0
    assert page.locator("script").count() == 2
    assert all(name in page.inner_text("#tree") for name in names)
    assert all(text[:300] in page.text_content("#mistakes") for text in texts["text"][1:])


def test_an_unfinished_uncalibrated_flat_model_is_called_so(show, test_file):
    page = show(train(test_file, method="flat", max_rounds=1, calibrate=False), test_file)
    assert "did not converge in 1 round." in page.inner_text("#bounds .warning")
    assert "not calibrated" in page.inner_text("#coverage .warning")


def test_a_tuned_model_shows_its_leaderboard(show, tmp_path):
    rows = write_tickets(tmp_path / "rows.csv", 300, seed=3)
    hotdist.tune(rows, tmp_path / "tuned", cluster=InlineRunner(), budget_seconds=3)
    board = hotdist.Model.load(tmp_path / "tuned").training["leaderboard"]
    shown = show(tmp_path / "tuned", rows).locator("#leaderboard td:nth-child(2)")
    assert shown.all_inner_texts() == [entry["name"] for entry in board]


def test_example_rows_are_wrong_rows_and_show_texts_only_if_asked(show, model, test_file):
    texts, labels = tickets(600, seed=1)
    answers = model.predict(texts)
    shown = show(model, test_file, texts=True).locator(".examples tr:has(td)").all()
    assert len(shown) > 20
    for line in shown[:6]:
        name, text = line.locator("td").all_text_contents()[:2]
        paths = [each.get_attribute("title") for each in line.locator("span").all()]
        row = int(name.removeprefix("t"))
        assert [text, *paths] == [texts[row], labels[row], answers[row]]
        assert labels[row] != answers[row]
    page = show(model, test_file)
    assert page.locator(".examples tr:has(td)").count() == len(shown)
    source = page.content()
    assert not any(text in source for text in texts)


def test_every_table_has_names_and_the_tree_is_searched_by_them(show, tmp_path):
    names = {"1": "Food", "11": "Cafés and bars", "12": "Bakers", "2": "Metal", "21": "Iron bars"}
    parents = [code[:-1] for code in names]
    tree = write_table(tmp_path / "tree.csv", id=names, name=names.values(), parent=parents)
    rows = {"text": ["aa bb", "aa cc", "dd ee"] * 2, "label": ["11", "12", "21"] * 2}
    model = train(write_table(tmp_path / "a.csv", **rows), taxonomy=tree)
    page = show(model, write_table(tmp_path / "b.csv", **rows | {"text": ["aa cc"] * 6}))
    for part in ("#tree", "#commonest", "#weakest", ".heat", "#cosines table"):
        assert "Cafés and bars" in page.inner_text(part)
    for words, found in [("BARS", ["Cafés", "Iron"]), ("bars cafe", ["Cafés"]), ("12", ["Bakers"])]:
        page.fill("#search", words)
        lines = page.locator("#nodes .line:not(.heading)").all_inner_texts()
        assert [line.split()[0] for line in lines] == found
    page.fill("#search", "")
    assert page.locator("#nodes .line:not(.heading)").count() == 5


def test_a_model_of_label_sets_shows_precision_and_recall_by_node(show, set_model, tagged_file):
    metrics = hotdist.evaluate(set_model, tagged_file, cluster=InlineRunner())
    page = show(set_model, tagged_file)
    assert page.inner_text("#micro-f1") == f"{metrics['micro_f1']:.3f}"
    node = next(node for node in metrics["nodes"] if node["node"] == "b/b1")
    line = page.locator("#nodes div.line", has_text="b1").inner_text().split()
    assert line[-3:] == [f"{node[share]:.1%}" for share in ("precision", "recall", "f1")]
    worst = max(round(node["rows"] * (1 - node["recall"])) for node in metrics["nodes"])
    missed = page.locator("#commonest summary", has_text="missed").first
    assert missed.inner_text().split()[-2] == str(worst)


def test_a_hundred_thousand_nodes_are_drawn_only_as_they_are_asked_for(show, tmp_path):
    paths = [f"a{i}/b{j}/c{i}x{j}x{k}" for i, j, k in product(range(20), range(20), range(250))]
    (tmp_path / "tree.txt").write_text("\n".join(paths))
    rows = write_table(tmp_path / "rows.csv", text=["aa", "bb", "aa"], label=paths[::40_000])
    page = show(train(rows, taxonomy=tmp_path / "tree.txt"), rows)
    lines = page.locator("#nodes .line:not(.heading)")

    assert (tmp_path / "report.html").stat().st_size < 3e6
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    assert lines.count() == 20
    page.locator("#nodes summary", has_text="a3").click()
    page.locator("#nodes summary", has_text="b7").click()
    page.locator("#nodes button", has_text="150 left").click()
    expect(lines).to_have_count(20 + 20 + 200)
    page.fill("#search", "c19x19x249")
    assert lines.inner_text().split()[0] == "c19x19x249"
    assert "a19 > b19" in lines.inner_text()
