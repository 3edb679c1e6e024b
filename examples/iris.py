"""Classify Fisher's irises by their petals, with several densities, and compare the errors."""

from sklearn.datasets import load_iris

import jaxdens as jd


def main():
    iris = load_iris()
    petals, species = iris.data[:, 2:], iris.target_names[iris.target]
    for name, options in {
        "Linear": {"covariance": "shared"},
        "Quadratic": {},
        "Parzen, h = 1": {"density": "kde", "bandwidth": 1.0},
        "5 neighbours": {"density": "knn", "k": 5},
    }.items():
        found = jd.estimate_error(petals, species, **options)
        low, high = found.interval
        print(f"{name:14} leave-one-out error {found.error:.1%} ({low:.1%} to {high:.1%})")

    classifier = jd.fit_classifier(petals, species)
    print("A petal of 4.8 x 1.7 cm:", classifier.predict([4.8, 1.7]))
    print(
        dict(
            zip(
                classifier.classes.tolist(),
                classifier.predict_proba([4.8, 1.7]).round(3).tolist(),
                strict=True,
            )
        )
    )
    print(
        "The boundary of versicolor and virginica:",
        classifier.boundary("versicolor", "virginica").kind,
    )


if __name__ == "__main__":
    main()
