# From a Unicode character's name, tell its category: L/Lu is a capital letter, S/Sm a maths symbol.
# The data comes with Python, so nothing is downloaded.
data:
  catalog: unicode-names
gate:
  max_error: 0.1
samples:  # no character has these names
  - GREEK CAPITAL LETTER OMEGA WITH UMBRELLA
  - MARTIAN DIGIT SEVEN
  - COMBINING TEAPOT ABOVE
  - LEFT WOBBLY BRACKET
  - GREATER-THAN OR ROUGHLY EQUAL TO
