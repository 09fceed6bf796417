"""Read a taxonomy from a file. Each form gives an `Outline`, which becomes the tree."""

import re

from hotdist.errors import InputError
from hotdist.io.small_tables import SmallFile
from hotdist.io.taxonomy_files.documents import read_document
from hotdist.io.taxonomy_files.lines import read_lines
from hotdist.io.taxonomy_files.outline import NamedTree, Stated
from hotdist.storage import Location
from hotdist.taxonomy import MAX_DEPTH

_NOT_READ = {
    "SKOS": r"skos:\w|/skos/core",
    "OWL": r"owl:(Class|Ontology)|<Ontology\b",
    "RDF": r'^\s*(@prefix|PREFIX) |<rdf:RDF|"@(context|graph)"|^<\S+> <\S+> .* \.$',
    "OBO": r"^(format-version:|\[Term\])",
    "XML": r"\A\s*<(\?xml|!DOCTYPE|(?s:.*)(</\w+>|/>))",
    "Graphviz": r"\A\s*(strict )?digraph\b",
    "Mermaid": r"\A\s*((graph|flowchart) [TLBR][DBRTL]|mindmap)\s*$",
    "an outline of Markdown headings": r"\A(?=(?s:.*)^## )(#+ .*\n?|\s*\n)+\Z",
    "SQL": r"^(INSERT INTO|CREATE TABLE) ",
    "Newick": r"\A\s*\(.*\).*;\s*\Z",
    "a Markdown table": r"^\|?( ?:?-{3,}:? ?\|)+",
}


def read_taxonomy(
    url: Location,
    encoding: str = "utf-8",
    separator: str | None = None,
    *,
    columns: str | None = None,
    sheet: str | None = None,
    codes: bool = False,
    several_parents: bool = False,
    fill_levels: bool = False,
    checks: bool = True,
) -> NamedTree:
    """`codes` says that the file lists codes, whose prefixes will make the tree."""
    small = SmallFile.read(url, encoding, "taxonomy", sheet)
    stated = Stated(separator, columns, codes, fill_levels)
    try:
        for form, mark in _NOT_READ.items():
            if small.suffix not in ("csv", "tsv") and re.search(mark, small.start, re.MULTILINE):
                raise ValueError(f"{form} is not read. Export it as a table of id,name,parent_id.")
        if small.is_document:
            outline = read_document(small.document(), stated)
        else:
            outline = read_lines(small, stated)
        if checks and outline.doubts:
            raise ValueError(f"{outline.doubts[0]} If it was read rightly, pass --no-checks.")
        tree = outline.tree(several_parents)
        nodes = tree.taxonomy  # an escape in one of its texts may have been half of a pair
        "".join(nodes.parts + nodes.titles + nodes.notes + nodes.ids).encode()
    except RecursionError:
        raise InputError(f"{small.file} nests deeper than {MAX_DEPTH} levels.") from None
    except ValueError as error:
        raise InputError(f"Taxonomy {small.file}: {error}") from None
    if len(tree.taxonomy) == 1:
        raise InputError(f"Taxonomy {small.file} has no nodes.")
    return tree
