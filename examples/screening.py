"""Classify tumours from a data frame when a missed cancer costs far more than a false alarm.

The data are scikit-learn's copy of the Wisconsin breast cancer set (Wolberg, Street and
Mangasarian, 1995). The costs are made up.
"""

import sys

import pandas as pd
from sklearn.datasets import load_breast_cancer

import jaxdens as jd

# A row is a decision, and a column is the truth.
COSTS = pd.DataFrame(
    {"benign": [0, 3, 1], "malignant": [30, 0, 1]}, index=["benign", "malignant", "refer"]
)


def main(path="screening.png"):
    cases = load_breast_cancer(as_frame=True)
    table = cases.data[["worst radius", "worst concave points", "worst texture"]]
    diagnosis = cases.target.map(dict(enumerate(cases.target_names.tolist())))

    for name, rule in {"Least error": {}, "Least cost": {"loss": COSTS}}.items():
        found = jd.estimate_error(table, diagnosis, **rule)  # Each row is left out in turn.
        counts = pd.DataFrame(found.confusion, found.classes, found.decisions)
        cost = (counts * COSTS.T).sum().sum() / len(table)
        print(f"{name}: {found.error:.1%} wrong, {cost:.2f} a case\n{counts}\n")
    assert abs(cost - found.risk) < 1e-12

    classifier = jd.fit_classifier(table, diagnosis, loss=COSTS)
    case = pd.Series({"worst texture": 25.0, "worst radius": 16.0, "worst concave points": 0.12})
    risks = pd.Series(classifier.risk(case), classifier.decisions).round(2).to_dict()
    print(f"A new case: {classifier.predict(case)}, since the expected costs are {risks}")
    jd.plot(classifier, at={"worst texture": 25.0}).figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
