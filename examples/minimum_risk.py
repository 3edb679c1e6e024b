"""From samples of two classes, through maximum likelihood, to the decision of least risk."""

import numpy as np

import jaxdens as jd


def main():
    random, loss = np.random.default_rng(0), [[0, 1], [0.5, 0]]
    truth = [jd.MultivariateNormal([mean, mean], 0.2 * np.eye(2)) for mean in (1, 1.5)]
    samples = [density.sample(500, seed=random) for density in truth]
    fitted = [jd.fit_mle(jd.MultivariateNormal, rows).density for rows in samples]

    ideal, learnt = (jd.BayesClassifier(densities, loss=loss) for densities in (truth, fitted))
    line, best = ideal.boundary(0, 1), jd.bayes_error(ideal)
    print(f"Ideal: the first class if x1 + x2 < {-line.constant / line.normal[0]:.4f}")
    print(f"  error {best.error:.4f}, risk {best.risk:.4f}")

    decisions = [learnt.predict(density.sample(100_000, seed=random)) for density in truth]
    risk = np.mean([np.array(loss)[own, k] for k, own in enumerate(decisions)])
    print(f"Learnt: a boundary of the kind {learnt.boundary(0, 1).kind!r}, with risk {risk:.4f}")


if __name__ == "__main__":
    main()
