"""However a file is cut and whichever parser reads a block, its rows are those written."""

import csv
import io
import json
import random

import pytest

from hotdist.errors import InputError
from hotdist.io.planning import plan_pieces
from hotdist.io.readers import csv as csv_reader
from hotdist.io.readers import jsonl, read_piece
from hotdist.settings.ingest import ReadSettings

WORDS = [
    "kettle",
    "café",
    '12"',
    '"',
    ",",
    ";",
    "\n",
    "\r\n",
    "\na,b,c\n",
    '\n"a","b",c\n',
    " ",
    "\\",
]


@pytest.fixture
def arrow_rows(monkeypatch, small_chunks):
    """Let Arrow take small blocks too, and count the rows that it parses."""
    counts = []

    def counting(parse):
        def counted(*arguments):
            parsed = parse(*arguments)
            parts = parsed if isinstance(parsed, list) else filter(None, [parsed])
            counts.extend(len(cells.lines) for cells in parts)
            return parsed

        return counted

    for module in (csv_reader, jsonl):
        monkeypatch.setattr(module, "_ARROW_FROM_BYTES", 1)
        monkeypatch.setattr(module, "_parse_with_arrow", counting(module._parse_with_arrow))
    return counts


def read(path):
    """Return the number of pieces, and each row with the place that a message would name."""
    pieces = plan_pieces(path, ReadSettings.parse({}), labelled=True).pieces
    rows = [
        (row["id"], row["text"], row["label"], int(piece.where(row["line"]).rpartition(" ")[2]))
        for piece in pieces
        for records in read_piece(piece)
        for row in records.to_pylist()
    ]
    return len(pieces), rows


@pytest.mark.parametrize("seed", range(6))
def test_csv_with_quoted_line_breaks_and_stray_rows(desk, arrow_rows, seed):
    draw, sink, expected = random.Random(seed), io.StringIO(), []
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    ending, delimiter = draw.choice(["\n", "\r\n"]), ",;\t"[seed % 3]
    writer = csv.writer(sink, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([["Export"], ["id", "text", "label"]])
    for number in range(500):
        if draw.random() < 0.03:
            writer.writerow(draw.choice([[], ["", " ", ""], ["id", "text", "label"], [""] * 5]))
        text = "".join(draw.choices(WORDS, k=draw.randrange(4)))
        line = sink.getvalue().count("\n") + 1
        expected.append((f"0{number}", text.strip().replace("\r\n", "\n"), "1.0", line))
        writer.writerow([f"0{number}", text, "1.0"])
    pieces, rows = read(desk.write("rows.csv", sink.getvalue()))
    assert rows == expected
    assert pieces > 4
    assert sum(arrow_rows) > 250


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ('"big" pan,a\n', "a quote is misplaced"),
        ("aa,b,c\n", "the header has 2 cells"),
        ('"cut off\n', "a quote is misplaced"),
        ("cut of", "the file stops"),
        (b"caf\xe9,a\n", "the text is not utf-8"),
    ],
)
def test_a_bad_row_far_into_a_csv_is_named(desk, arrow_rows, row, said):
    content = (
        b"text,label\n" + b'"aa\nbb",c\n' * 400 + (row if isinstance(row, bytes) else row.encode())
    )
    assert desk.refusal("rows.csv", content).startswith(f"rows.csv, line 802: {said}")


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(("between", "after"), [(0, 2), (50, 0), (50, 2), (50, 400)])
def test_two_stray_quotes_swallow_no_rows(desk, delimiter, between, after):
    texts = ["kettle", '"Best buy lamp', *["spade"] * between, 'monitor 24"', *["pan"] * after]
    content = "".join(f"{n},{text},c{n % 2}\n" for n, text in enumerate(texts))
    content = f"id,text,label\n{content}".replace(",", delimiter)
    said = desk.refusal("rows.csv", content)
    assert said.startswith(f"rows.csv, line 3: a quote opens a cell that takes in {between + 2} ")
    assert desk.read("rows.csv", content, quotes=False)["text"] == texts
    assert len(desk.read("rows.csv", content, checks=False)["text"]) == 2 + after


@pytest.mark.parametrize(("header", "start"), [("text", ""), ("id,text", "{},")])
def test_two_stray_quotes_swallow_no_rows_to_predict(desk, header, start):
    texts = ['"Best buy lamp', *["spade"] * 30, 'monitor 24"']
    lines = [header, *(start.format(n) + text for n, text in enumerate(texts))]
    rows = desk.read("rows.csv", "text,label\nlamp,a\nspade,b\n")
    with pytest.raises(InputError, match="--no-quotes"):
        rows.batches(desk.write("new.csv", "\n".join(lines)), labelled=False)


@pytest.mark.parametrize("line", ["Roses are red,", "Smith, John", "\tindented"])
@pytest.mark.parametrize("delimiter", ",\t")
def test_lines_of_prose_in_a_cell_are_not_rows(desk, delimiter, line):
    poem = "\n".join([line] * 30)
    content = f'text{delimiter}label\n"{poem}"{delimiter}a\n"1,000\nlamps"{delimiter}b\n'
    assert desk.read("rows.csv", content)["label"] == ["a", "b"]


def test_two_stray_quotes_swallow_no_nodes(desk):
    names = ["Home", '"Best buys', *["Pans"] * 5, 'Monitors 24"']
    tree = "id,name,parent\n" + "".join(f"{n},{name},top\n" for n, name in enumerate(names))
    said = desk.refusal("rows.csv", "text,label\naa,0\n", taxonomy=desk.write("tree.csv", tree))
    assert "line 3: a quote opens a cell" in said


def test_a_table_in_one_of_many_long_texts_is_a_cell(desk):
    texts = ["Hello\nthere"] * 3 + ["\n".join(f"{n},{n * n}" for n in range(9)) + "\nend"]
    content = "text,label\n" + "".join(f'"{text}",a\n' for text in texts)
    assert desk.read("rows.csv", content)["text"] == texts


def test_every_piece_takes_the_decimal_mark_from_above(desk, arrow_rows):
    rows = desk.read("rows.csv", "x;label\n0,5;a\n" + "1.234;b\n" * 400)
    assert rows["numbers"] == [[0.5]] + [[1234]] * 400


def test_json_lines_whose_types_change(desk, arrow_rows):
    lines, expected = [], []
    for number in range(400):
        label = {150: "1.0", 250: "10000000000000000001", 350: '"x"'}.get(number, "1")
        text = json.dumps(f"2024-01-01 é\n{number}")
        lines.append(f'{{"id": {number}, "text": {text}, "other": [{{}}], "label": {label}}}')
        expected.append((str(number), json.loads(text), label.strip('"'), len(lines)))
        lines += [""] * (number == 200)
    pieces, rows = read(desk.write("rows.jsonl", "\n".join(lines)))
    assert rows == expected
    assert pieces > 4
    assert sum(arrow_rows) > 300


def test_stray_quotes_show_where_a_space_follows_each_comma(desk):
    texts = ["kettle", '"Best buy lamp', "spade", "hose", 'monitor 24"', "pan", "pot"]
    rows = "".join(f"{n}, {text}, c{n % 2}\n" for n, text in enumerate(texts))
    assert "a quote opens a cell" in desk.refusal("rows.csv", f"id, text, label\n{rows}")
