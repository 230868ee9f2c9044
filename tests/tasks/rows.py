"""A small table on which the shared pipeline is tried. The label says whether x + y is positive."""

import csv

import numpy as np

QUICK = {"target": "label", "epochs": 2, "progress": False}


def write_rows(path, count=150, seed=0, labels=("no", "yes"), change=lambda rows: rows):
    points = np.random.default_rng(seed).normal(size=(count, 2)).round(4).tolist()
    rows = change([[x, y, labels[x + y > 0]] for x, y in points])
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["x", "y", "label"], *rows])
    return path
