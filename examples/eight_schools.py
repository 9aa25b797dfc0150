"""The eight schools (Rubin 1981), centred and then repaired: python examples/eight_schools.py"""

import arviz as az
import pymc as pm

import pymc_lowerbound as plb

EFFECTS, ERRORS = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]


def schools(centred):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = mu + tau * pm.Normal("z", dims="school")
        pm.Normal("y", theta, ERRORS, observed=EFFECTS, dims="school")
    return model


if __name__ == "__main__":
    with schools(centred=True):
        idata = plb.sample(tune=1000, chains=4, random_seed=1, quiet=True)
    print(az.summary(idata, var_names=["mu", "tau"]))
    plb.plot_acceptance(idata).figure.savefig("eight_schools.png", dpi=130)
    print("\nThe picture is in eight_schools.png. With theta written as the warning says:\n")
    with schools(centred=False):
        print(plb.Report.from_idata(plb.sample(target_accept=0.95, chains=4, random_seed=1, quiet=True)))
