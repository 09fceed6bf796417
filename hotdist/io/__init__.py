"""Find, open and parse users' files: sources, one reader a format, labels and taxonomies."""
