"""Find digits unlike any that were seen, with a threshold that needs no held-out data.

The images are scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak, 1998).
"""

import numpy as np
from sklearn.datasets import load_digits

import jaxdens as jd


def main(false_alarms=0.05):
    images, digits = load_digits(return_X_y=True)
    usual = np.random.default_rng(0).permutation(images[digits != 9])
    seen, unseen, nines = usual[:1200], usual[1200:], images[digits == 9]

    # Some pixels never vary, so no rule applies. Take the width that best predicts left-out rows.
    estimates = [jd.KDE(seen, width) for width in np.geomspace(1, 8, 19)]
    kde = max(estimates, key=lambda kde: kde.loo_logpdf().mean())

    # Each row's own kernel would swamp its score, and make every new image look strange.
    threshold = np.quantile(kde.loo_logpdf(), false_alarms)
    flattered = np.quantile(kde.logpdf(seen), false_alarms)
    print(f"bandwidth {kde.bandwidth:.2f}, log density threshold {threshold:.1f}")
    for name, rows in {"new digits from 0 to 8": unseen, "nines": nines}.items():
        scores = kde.logpdf(rows)
        print(
            f"{name}: {np.mean(scores < threshold):.0%} flagged "
            f"({np.mean(scores < flattered):.0%} without leaving one out)"
        )
    assert np.mean(kde.logpdf(unseen) < threshold) < 2 * false_alarms


if __name__ == "__main__":
    main()
