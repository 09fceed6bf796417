"""Find a model's node by its name, or rename its nodes, which changes none of its weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from hotdist.features.union import FeatureUnion
from hotdist.io.label_map import LabelMap
from hotdist.io.labels import LabelPolicy, LabelReader
from hotdist.model.mapped import Location
from hotdist.model.model import Model
from hotdist.objective.tree import ColumnTree
from hotdist.taxonomy import Taxonomy

AnyModel = TypeVar("AnyModel", bound=Model)


def renamed(model: AnyModel, label_map: Location | Mapping[str, str]) -> tuple[AnyModel, int]:
    """Return a copy of the model, and how many of its nodes have a new name."""
    old, featurizer = model.taxonomy, model.featurizer
    if isinstance(label_map, Mapping):
        to_new = LabelMap([(str(was), str(now)) for was, now in label_map.items()])
    else:
        to_new = LabelMap.read(label_map, separator=featurizer.settings.label_separator)
    if featurizer.whole_tree is None:
        taxonomy, numbers = to_new.rename(old)
    else:
        featurizer, taxonomy, numbers = _rename_whole_tree(featurizer, old, to_new)
    old_numbers, layout = np.argsort(numbers), model.scorer.layout
    layout = replace(layout, tree=ColumnTree(layout.tree.parents, numbers[layout.tree.nodes]))
    counts = np.array(model.training["label_counts"])[old_numbers].tolist()
    model = replace(
        model,
        taxonomy=taxonomy,
        scorer=replace(model.scorer, layout=layout),
        featurizer=featurizer,
        training=model.training | {"label_counts": counts},
        head=model.head.renumbered(taxonomy, old_numbers),
    )
    return model, sum(part != taxonomy.parts[x] for part, x in zip(old.parts, numbers, strict=True))


def _rename_whole_tree(
    featurizer: FeatureUnion, part: Taxonomy, to_new: LabelMap
) -> tuple[FeatureUnion, Taxonomy, np.ndarray]:
    """Rename the whole tree, the model's part of it, and the nodes in its settings."""
    old, settings = featurizer.whole_tree, featurizer.settings
    assert old is not None
    whole, numbers = to_new.rename(old)
    new_paths = {path: whole.paths[node] for path, node in zip(old.paths, numbers, strict=True)}
    top = LabelPolicy(settings, old, featurizer.root_name).top
    paths = [new_paths[top + path][len(top) :] for path in part.paths]
    taxonomy = part.with_paths(dict(enumerate(paths)))
    labels = LabelReader(settings.label_separator, old, featurizer.root_name)
    separator, options = settings.label_separator or whole.separator, dict(featurizer.read_options)
    for name in ("subtrees", "exclude_nodes"):
        named = [new_paths[labels.node(label, name)] for label in options.get(name, [])]
        options[name] = [separator.join(path) for path in named]
    featurizer = replace(featurizer, whole_tree=whole, read_options=options)
    return featurizer, taxonomy, np.array([taxonomy.index[path] for path in paths], np.int32)


def node_named(name: str, taxonomy: Taxonomy, featurizer: FeatureUnion, error_prefix: str) -> int:
    """Find a node by its name as hotdist prints it, or as any label of the rows writes it."""
    if name and name in taxonomy.names:
        return taxonomy.names.index(name)
    settings, whole_tree = featurizer.settings, featurizer.whole_tree
    reader = LabelReader(settings.label_separator, taxonomy, featurizer.root_name)
    if whole_tree and settings.reroot:  # the file's paths start above the new root
        top = LabelPolicy(settings, whole_tree, featurizer.root_name).top
        for path in replace(reader, tree=whole_tree, strict=False).paths(name):
            if len(path) > len(top) and path[: len(top)] == top:
                name = taxonomy.separator.join(path[len(top) :])
    return taxonomy.index[reader.node(name, error_prefix)]
