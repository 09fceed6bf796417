"""Find, open and parse users' files: rows, labels and taxonomies.

Rows take these steps:

1. `planning.plan_pieces` finds the files (`sources`), tells their formats (`detection`), gives a
   table's columns their roles (`tables.roles`), and divides the files into `pieces`.
2. `readers.read_piece` reads one piece. `files` gives its bytes, `text` decodes them, and the
   reader of its format gives `records`, or else `Cells`, which `tables.conversion` makes records.
3. `labels` turns each record's label, as it was typed, into paths in the tree.

A piece is read in *blocks* of bytes, each of which gives one or more *chunks* of rows.
`taxonomy_files` and `label_map` read their own files with the same readers, through `small_files`.
"""
