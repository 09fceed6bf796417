"""The trained model.

A `Model` answers in three steps. Its featurizer turns rows into features. Its `Scorer` searches the
panels of a `Layout` for the best columns, with the `PanelWeights` or `PartWeights` that it holds.
Its `Head` turns their scores into a path or a set of labels, and into probabilities.
"""
