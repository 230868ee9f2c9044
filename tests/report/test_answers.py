import numpy as np

from rushlight.report.answers import Confusion


def test_a_confusion_matrix_has_the_true_classes_in_rows():
    found = Confusion.of(["a", "unseen", "b"], np.array([0, 0, 0, 2]), np.array([0, 2, 2, 2]))
    assert (found.labels, found.counts.tolist()) == (["a", "b"], [[1, 2], [0, 1]])
    assert found.classes == [("a", 3, 1 / 3, 1), ("b", 1, 1, 1 / 3)]
    assert (found.accuracy, found.commonest) == (0.5, ("a", "b", 2))


def test_of_many_classes_those_that_are_confused_are_kept():
    true = np.arange(3000) % 1000
    found = Confusion.of([*map(str, range(1000))], true, np.where(true == 900, 700, true))
    assert found.counts.shape == (13, 13) and found.counts.sum() == 3000
    assert found.counts[found.labels.index("900"), found.labels.index("700")] == 3
