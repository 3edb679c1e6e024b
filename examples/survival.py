"""Fit remission times, some of which are censored, and give intervals.

The data are weeks in remission for 21 patients given 6-MP, from Freireich and others (1963).
"""

import sys

import numpy as np
import pandas as pd

import jaxdens as jd

RELAPSED = [6, 6, 6, 7, 10, 13, 16, 22, 23]
STILL_IN_REMISSION = [6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]


def main(path="survival.png"):
    trial = pd.DataFrame({"weeks": RELAPSED + STILL_IN_REMISSION})
    trial["censored"] = trial.index >= len(RELAPSED)

    fit = jd.fit_mle(jd.Weibull, trial["weeks"], right_censored=trial["censored"])
    print(fit)
    for method in ("wald", "profile"):  # So few events make the likelihood lopsided.
        low, high = fit.interval(0.95, method)["scale"]
        print(f"95% {method} interval for the scale: {low:.1f} to {high:.1f} weeks")
    constant = jd.fit_mle(jd.Exponential, trial["weeks"], right_censored=trial["censored"])
    print(f"AIC {fit.aic:.1f}, against {constant.aic:.1f} for a constant hazard")
    assert np.isclose(constant.params["rate"], len(RELAPSED) / trial["weeks"].sum())

    # A posterior's draws give an interval for any function of the parameters.
    prior = {"shape": jd.LogNormal(0, 1), "scale": jd.LogNormal(3, 2)}
    post = jd.grid_posterior(jd.Weibull, trial["weeks"], prior, right_censored=trial["censored"])
    lasting = jd.Weibull(**post.sample(20_000, seed=0)).sf(26)
    low, middle, high = np.quantile(lasting, [0.025, 0.5, 0.975])
    print(f"Half a year in remission: {middle:.0%} ({low:.0%} to {high:.0%})")
    jd.plot(fit)[0].figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
