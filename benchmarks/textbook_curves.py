"""Kinds of curve from textbooks, each with a way to draw its truth and its x.

A kind is a formula, and a function of a random generator that gives x and the parameters. Both
axes get random units, and where the curve allows it a random offset.
"""

import numpy as np
from scipy import special

NAMES = vars(np) | {"erf": special.erf, "expit": special.expit}


class Draw:
    """The random parts of one problem: x from ``zero`` over a span, and a height."""

    def __init__(self, rng):
        self.rng, self.u = rng, rng.uniform
        self.span, self.height = 10 ** rng.uniform(-3, 4), 10 ** rng.uniform(-3, 4)
        self.zero = self.span * rng.choice([0, 0, rng.uniform(-3, 3), 10 ** rng.uniform(1, 3)])
        self.rows = int(rng.choice([30, 60, 120, 250]))

    def t(self, least=0):
        """Evenly spaced or random values from zero, as times are."""
        rows = max(self.rows, least)
        even = self.rng.random() < 0.6
        return self.span * (
            np.arange(1, rows + 1) / rows if even else np.sort(self.u(0.005, 1, rows))
        )

    def x(self, least=0):
        return self.zero + self.t(least)

    def doses(self):
        return np.repeat(self.span * np.geomspace(1e-4, 1, 10), self.rng.integers(1, 4))

    def between(self, low, high):
        return 10 ** self.u(np.log10(low), np.log10(high))

    def place(self, low=0.2, high=0.8):
        return self.zero + self.span * self.u(low, high)

    def width(self, low, high):
        return self.span * self.between(low, high)

    def size(self, low=0.5, high=1.5):
        return self.height * self.u(low, high)

    def signed(self):
        return self.size() * self.rng.choice([-1, 1])

    def base(self):
        return self.height * self.rng.choice([0, self.u(-2, 2), self.between(3, 100)])

    def frequency(self, low=2, high=12):
        return 2 * np.pi * self.u(low, high) / self.span

    def phase(self):
        return self.u(-np.pi, np.pi)


def gauss(k):
    return f"a{k} * exp(-(x - m{k})^2 / (2 * w{k}^2))"


def peak(d, k, low, high):
    return {f"a{k}": d.size(), f"m{k}": d.place(low, high), f"w{k}": d.width(0.02, 0.07)}


# The search was tuned on these.
TUNED = {
    "Gaussian peak": (
        f"c + {gauss('')}",
        lambda d: (
            d.x(),
            {"c": d.base(), "a": d.signed(), "m": d.place(), "w": d.width(0.03, 0.2)},
        ),
    ),
    "peak on a slope": (
        f"c + b * x + {gauss('')}",
        lambda d: (
            d.x(120),
            {
                "c": d.base(),
                "b": 3 * d.signed() / d.span,
                "a": d.size(),
                "m": d.place(),
                "w": d.width(0.015, 0.08),
            },
        ),
    ),
    "two peaks": (
        f"c + {gauss(1)} + {gauss(2)}",
        lambda d: (d.x(120), {"c": d.base()} | peak(d, 1, 0.2, 0.4) | peak(d, 2, 0.55, 0.8)),
    ),
    "three peaks": (
        f"{gauss(1)} + {gauss(2)} + {gauss(3)}",
        lambda d: (
            d.x(250),
            peak(d, 1, 0.15, 0.25) | peak(d, 2, 0.42, 0.55) | peak(d, 3, 0.72, 0.85),
        ),
    ),
    "overlapping peaks on a decay": (
        f"b * exp(-k * x) + {gauss(1)} + {gauss(2)}",
        lambda d: (
            d.t(250),
            {"b": d.size(), "k": d.u(1, 4) / d.span}
            | {"a1": d.size(), "m1": (m := d.span * d.u(0.3, 0.5)), "w1": d.width(0.04, 0.07)}
            | {"a2": d.size(), "m2": m + d.width(0.14, 0.2), "w2": d.width(0.04, 0.07)},
        ),
    ),
    "Lorentzian": (
        "c + a * g^2 / ((x - m)^2 + g^2)",
        lambda d: (
            d.x(60),
            {"c": d.base(), "a": d.signed(), "g": d.width(0.02, 0.15), "m": d.place()},
        ),
    ),
    "log-normal peak": (
        "a / x * exp(-log(x / m)^2 / (2 * s^2))",
        lambda d: (d.t(), {"a": d.size() * d.span, "m": d.width(0.15, 0.5), "s": d.u(0.2, 0.7)}),
    ),
    "sine with a trend": (
        "c + b * x + a * sin(w * x + p)",
        lambda d: (
            d.x(120),
            {
                "c": d.base(),
                "b": 3 * d.signed() / d.span,
                "a": d.size(),
                "w": d.frequency(2, 40),
                "p": d.phase(),
            },
        ),
    ),
    "damped cosine": (
        "c + a * exp(-x / tau) * cos(2 * pi * f * x + p)",
        lambda d: (
            d.t(120),
            {
                "c": d.base(),
                "a": d.size(),
                "tau": d.width(0.2, 1),
                "f": d.frequency() / 2 / np.pi,
                "p": d.phase(),
            },
        ),
    ),
    "two sines": (
        "a * sin(2 * pi * x / s + p) + b * sin(2 * pi * x / t + q)",
        lambda d: (
            d.t(120),
            {
                "a": d.size(),
                "s": d.span / d.u(2, 8),
                "p": d.phase(),
                "b": d.size(),
                "t": d.span / d.u(11, 30),
                "q": d.phase(),
            },
        ),
    ),
    "four-parameter logistic": (
        "b + (t - b) / (1 + (e / x)^h)",
        lambda d: (
            d.doses(),
            {
                "b": (b := d.base()),
                "t": b + d.signed(),
                "e": d.width(2e-3, 0.05),
                "h": d.u(0.7, 1.8),
            },
        ),
    ),
    "Boltzmann": (
        "b + a / (1 + exp((m - x) / k))",
        lambda d: (
            d.x(),
            {"b": d.base(), "a": d.signed(), "m": d.place(0.3, 0.7), "k": d.width(0.03, 0.12)},
        ),
    ),
    "Gompertz": (
        "a * exp(-b * exp(-k * x))",
        lambda d: (d.t(), {"a": d.size(), "b": d.between(2, 30), "k": d.u(5, 10) / d.span}),
    ),
    "logistic growth": (
        "K / (1 + (K - n) / n * exp(-r * x))",
        lambda d: (d.t(), {"K": d.size(), "n": d.size(0.005, 0.1), "r": d.u(6, 14) / d.span}),
    ),
    "decay to a floor": (
        "c + a * exp(-k * x)",
        lambda d: (d.t(), {"c": d.base(), "a": d.signed(), "k": 1 / d.width(0.08, 0.6)}),
    ),
    "two decays": (
        "a * exp(-x / s) + b * exp(-x / t)",
        lambda d: (
            d.t(120),
            {"a": d.size(), "s": d.width(0.02, 0.06), "b": d.size(), "t": d.width(0.3, 1)},
        ),
    ),
    "stretched exponential": (
        "a * exp(-(x / t)^b)",
        lambda d: (d.t(), {"a": d.size(), "t": d.width(0.1, 0.5), "b": d.u(0.5, 2.5)}),
    ),
    "power law": (
        "c + a * x^b",
        lambda d: (
            d.t(),
            {
                "c": d.base(),
                "b": (b := d.rng.choice([d.u(0.3, 0.7), d.u(1.5, 3)])),
                "a": d.size() / d.span**b,
            },
        ),
    ),
    "Michaelis-Menten": (
        "v * x / (K + x)",
        lambda d: (d.t(), {"v": d.size(), "K": d.width(0.03, 0.5)}),
    ),
    "substrate inhibition": (
        "v * x / (K + x + x^2 / I)",
        lambda d: (d.t(), {"v": d.size(), "K": d.width(0.03, 0.1), "I": d.width(0.3, 1)}),
    ),
    "oral dose": (
        "D * ka / (ka - ke) * (exp(-ke * x) - exp(-ka * x))",
        lambda d: (
            d.t(60),
            {"D": d.size(), "ka": 1 / d.width(0.03, 0.08), "ke": 1 / d.width(0.25, 0.8)},
        ),
    ),
    "Arrhenius": (
        "A * exp(-E / (8.314 * x))",
        lambda d: (
            280 + 100 * d.t() / d.span,
            {"E": (e := d.u(2e4, 6e4)), "A": d.size() * np.exp(e / 8.314 / 380)},
        ),
    ),
    "broken stick": (
        "a + b * x + c * maximum(x - m, 0)",
        lambda d: (
            d.x(),
            {
                "a": d.base(),
                "b": d.signed() / d.span,
                "c": 3 * d.signed() / d.span,
                "m": d.place(0.25, 0.75),
            },
        ),
    ),
    "linear plateau": (
        "a + b * minimum(x, m)",
        lambda d: (d.x(), {"a": d.base(), "b": d.signed() / d.span, "m": d.place(0.3, 0.7)}),
    ),
}

# These were written once the tuning was over.
UNTUNED = {
    "pseudo-Voigt": (
        "c + a * (h / (1 + ((x - m) / w)^2) + (1 - h) * exp(-0.6931 * ((x - m) / w)^2))",
        lambda d: (
            d.x(120),
            {"c": d.base(), "a": d.size(), "h": d.u(0.2, 0.8), "m": d.place()}
            | {"w": d.width(0.03, 0.1)},
        ),
    ),
    "Gumbel peak": (
        "c + a * exp(1 - (x - m) / w - exp(-(x - m) / w))",
        lambda d: (
            d.x(60),
            {"c": d.base(), "a": d.size(), "m": d.place(0.25, 0.6), "w": d.width(0.03, 0.1)},
        ),
    ),
    "driven resonance": (
        "F / sqrt((w^2 - x^2)^2 + (g * x)^2)",
        lambda d: (
            d.t(120),
            {"F": d.size() * d.span**2, "w": d.width(0.3, 0.7), "g": d.width(0.03, 0.15)},
        ),
    ),
    "wave packet": (
        "a * exp(-((x - m) / s)^2) * cos(w * x + p)",
        lambda d: (
            d.t(250),
            {"a": d.size(), "m": d.width(0.35, 0.65), "s": d.width(0.12, 0.25)}
            | {"w": d.frequency(6, 20), "p": d.phase()},
        ),
    ),
    "Richards": (
        "a / (1 + exp(-k * (x - m)))^v",
        lambda d: (
            d.x(60),
            {"a": d.size(), "k": d.u(10, 25) / d.span, "m": d.place(0.35, 0.6)}
            | {"v": d.between(0.4, 2.5)},
        ),
    ),
    "edge on a slope": (
        "c + b * x + a * erf((x - m) / w)",
        lambda d: (
            d.x(60),
            {"c": d.base(), "b": d.signed() / d.span, "a": d.signed(), "m": d.place(0.3, 0.7)}
            | {"w": d.width(0.03, 0.1)},
        ),
    ),
    "hyperbolic decline": (
        "q / (1 + b * k * x)^(1 / b)",
        lambda d: (d.t(60), {"q": d.size(), "b": d.u(0.4, 1.2), "k": d.u(4, 15) / d.span}),
    ),
    "two binding sites": (
        "a * x / (K + x) + b * x / (L + x)",
        lambda d: (
            np.repeat(d.span * np.geomspace(1e-5, 1, 16), 3),
            {"a": d.size(), "K": d.width(1e-4, 5e-4), "b": d.size(), "L": d.width(0.03, 0.1)},
        ),
    ),
    "rise after a lag": (
        "c + a * (1 - exp(-k * maximum(x - m, 0)))",
        lambda d: (
            d.x(60),
            {"c": d.base(), "a": d.signed(), "k": d.u(5, 15) / d.span, "m": d.place(0.15, 0.45)},
        ),
    ),
    "stick with two breaks": (
        "a + b * x + c * maximum(x - m, 0) + e * maximum(x - n, 0)",
        lambda d: (
            d.x(60),
            {"a": d.base(), "b": d.signed() / d.span, "c": 3 * d.signed() / d.span}
            | {"m": d.place(0.2, 0.4), "e": 3 * d.signed() / d.span, "n": d.place(0.6, 0.8)},
        ),
    ),
}


def problem(kind, rng):
    """A table, with noise of 1% to 8% of the curve's range, and the true parameters."""
    formula, draw = kind
    x, truth = draw(Draw(rng))
    mean = evaluator(formula)(x, truth)
    noise = np.ptp(mean - np.polyval(np.polyfit(x - x[0], mean, 1), x - x[0]))
    return {"x": x, "y": mean + rng.normal(0, noise * rng.uniform(0.01, 0.08), len(x))}, truth


def evaluator(formula):
    code = compile(formula.replace("^", "**"), "formula", "eval")
    return lambda x, values: eval(code, NAMES, {"x": x, **values})
