from hotdist import Model


def check_solved(problem, out):
    """Hold the saved model's every round against the known optimum, and return its history."""
    training = Model.load(out).training
    history = training["history"]
    assert training["converged"]
    assert [played["round"] for played in history] == list(range(1, training["rounds"] + 1))
    assert sum(map(problem.bounds_violated, [*history, training])) == 0
    return history
