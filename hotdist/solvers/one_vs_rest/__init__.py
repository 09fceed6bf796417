"""One-vs-rest: an independent squared-hinge SVM for each classifier. It is not from the paper.

A classifier has the rows of its scope, with y = +1 for its own and −1 for the others, and minimises

    J(w) = ½‖w‖² + Σ c_i max(0, 1 − y_i w·x_i)²

Any multipliers a ≥ 0 prove that J is at least Σ (a_i − a_i² / 4c_i) − ½‖V‖², for V = Σ a_i y_i x_i.

The method is dual coordinate ascent with shrinking (Hsieh et al., ICML 2008; LIBLINEAR's `-s 1`),
for sixteen classifiers at once. Every row pushes on the bias and on frequent features, so those
weights follow V only part of the way from a moving centre, as in a proximal point method.
`bundles` solves on rows that are at hand, and `blocks` on rows that are spread over workers.
"""
