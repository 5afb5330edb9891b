"""Reading CSV in blocks gives the same rows, line numbers and errors as the `csv` module."""

import csv
import io
import random

import pytest

from rest_core.errors import LimitError
from rest_core.formats import csv_blocks
from rest_core.formats.csv_blocks import CsvBlockReader
from rest_core.formats.csv_reader import CsvDialect, CsvError, create_reader

FRAGMENTS = ["a", "b", "é", "東", "😀", " ", ",", ";", '"', "'", "\\", "\n", "\r", "\r\n", "\0", "\1", "\2", "\u2028"]
COLUMN_COUNT = 3


def build_dialect(**overrides):
    defaults = {"delimiter": ",", "quotechar": '"', "quoting": csv.QUOTE_MINIMAL, "escapechar": None}
    return CsvDialect(defaults | {"skipinitialspace": False} | overrides)


def generate_text(rng, dialect):
    fragments = rng.sample(FRAGMENTS, rng.randint(2, 6))
    output = io.StringIO(newline="")
    writer = csv.writer(
        output,
        delimiter=dialect["delimiter"],
        quotechar=dialect["quotechar"],
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n", "\r"]),
    )
    for _ in range(rng.randint(1, 8)):
        writer.writerow("".join(rng.choices(fragments, k=rng.randint(0, 4))) for _ in range(COLUMN_COUNT))
    text = output.getvalue()
    for _ in range(rng.choice([0, 0, 1, 2])):
        index = rng.randint(0, len(text))
        text = text[:index] + rng.choice(["", *FRAGMENTS]) + text[index + rng.randint(0, 2) :]
    return text


def open_text(text):
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")


def create_text_reader(text):
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")


def read_with_csv_module(text, dialect):
    reader = create_reader(open_text(text), strict=True, **dialect)
    try:
        return list(reader), reader.line_num
    except CsvError as error:
        return str(error), reader.line_num


def read_in_blocks(reader, block_length, split_blocks):
    rows = []
    try:
        while block := reader.read_block(block_length):
            if split_rows := reader.split_block(block, COLUMN_COUNT):
                split_blocks.append(block)
            rows += split_rows or reader.parse_block(block)
    except CsvError as error:
        return str(error), reader.line_number
    return rows, reader.line_number


@pytest.mark.parametrize(
    "dialect",
    [
        pytest.param(build_dialect(), id="default"),
        pytest.param(build_dialect(delimiter=";", quotechar="'"), id="single-quotes"),
        pytest.param(build_dialect(delimiter="\1"), id="control-character-delimiter"),
        pytest.param(build_dialect(escapechar="\\"), id="escape"),
        pytest.param(build_dialect(quoting=csv.QUOTE_NONE), id="no-quoting"),
        pytest.param(build_dialect(skipinitialspace=True), id="initial-spaces"),
    ],
)
@pytest.mark.parametrize("min_long_cell_length", [0, 1000], ids=["long-cells", "short-cells"])
def test_blocks_equal_csv_module(dialect, min_long_cell_length, monkeypatch):
    monkeypatch.setattr(csv_blocks, "MIN_LONG_CELL_CHARACTERS", min_long_cell_length)
    rng = random.Random(1)
    split_blocks = []
    for _ in range(2000):
        text = generate_text(rng, dialect)
        reader = CsvBlockReader(create_text_reader(text), dialect, max_line_length=1000)

        result = read_in_blocks(reader, rng.choice([1, 5, 20, 500]), split_blocks)

        assert result == read_with_csv_module(text, dialect), repr(text)
    assert len(split_blocks) > 200


@pytest.mark.parametrize("block_length", [1, 7, 20, 500])
@pytest.mark.parametrize("long_row", ["x" * 40 + ",b,c\n", '"a\n' + "x" * 40 + '",b,c\n'], ids=["plain", "quoted"])
def test_long_line_error_has_line_number(block_length, long_row):
    text = "a,b,c\n" * 4 + long_row + "a,b,c\n"
    reader = CsvBlockReader(create_text_reader(text), build_dialect(), max_line_length=30)

    with pytest.raises(LimitError, match=f"line {4 + long_row.count('\n')} exceeds"):
        read_in_blocks(reader, block_length, [])
