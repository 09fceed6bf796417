title: Unicode character names and their general categories
description: >-
  About 33,000 names such as LATIN SMALL LETTER A, each with a two-level category such as L/Ll.
  They come from Python's unicodedata, so the count follows Python's version. CJK ideographs and
  Hangul syllables, whose names are not words, are left out.
terms: Unicode License, https://www.unicode.org/license.txt
citation: The Unicode Consortium. Unicode Character Database.
generator: unicode-names
train: ${generated}/names.csv
ingest:
  format: csv
  id_column: code
  text_columns: name
  label_columns: category
  word_ngrams: 2
split:
  test_fraction: 0.2
