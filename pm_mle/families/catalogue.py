"""What is known by name of PyMC's distributions, mostly of those that have no family here."""

# By operation name: where the scale (or its reciprocal) comes among the parameters.
SCALES = {
    "normal": 1,
    "halfnormal": 1,
    "lognormal": 1,
    "truncated_normal": 1,
    "logit_normal": 1,
    "skewnormal": 1,
    "exgaussian": 1,
    "t": 2,
    "halfstudentt": 1,
    "cauchy": 1,
    "halfcauchy": -1,
    "laplace": 1,
    "asymmetriclaplace": 0,
    "logistic": 1,
    "gumbel": 1,
    "moyal": 1,
    "exponential": 0,
    "gamma": 1,
    "invgamma": 1,
    "weibull": 1,
    "rice": 1,
}
PROBABILITIES = {"bernoulli": 0, "binomial": 1, "geometric": 0, "negative_binomial": 1}
# The responses at which a density is zero or infinite, unless its shape is exactly one.
OPEN_ENDS = {"beta": [0, 1], "kumaraswamy": [0, 1], "gamma": [0], "weibull": [0]}
# Counts with no upper limit, whose mean has its interval on the log scale.
COUNTS = {"geometric"}
# Counts that start at zero.
FROM_ZERO = {"poisson", "negative_binomial", "binomial", "beta_binomial"}
