"""Find the node that a flag or a keyword names, as the training file writes it."""

from dataclasses import replace

from hotdist.features.union import FeatureUnion
from hotdist.io.labels import LabelPolicy, LabelReader
from hotdist.taxonomy import Taxonomy


def node_named(name: str, taxonomy: Taxonomy, featurizer: FeatureUnion, flag: str) -> int:
    """Take a name as hotdist prints it, or as any label of the rows. `flag` starts the error."""
    if name and name in taxonomy.names:
        return taxonomy.names.index(name)
    settings, whole_tree = featurizer.settings, featurizer.whole_tree
    reader = LabelReader(settings.label_separator, taxonomy, featurizer.root_name)
    if whole_tree and settings.reroot:  # the file's paths start above the new root
        top = LabelPolicy(settings, whole_tree, featurizer.root_name).top
        for path in replace(reader, tree=whole_tree, strict=False).paths(name):
            if len(path) > len(top) and path[: len(top)] == top:
                name = taxonomy.separator.join(path[len(top) :])
    return taxonomy.index[reader.node(name, flag)]
