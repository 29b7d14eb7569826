# Writes formulas.csv, and what R makes of many formulas on it: Rscript formulas.R, in this folder.
library(splines)
set.seed(1)
n <- 64
d <- data.frame(
  x = round(runif(n, 1, 5), 2), z = round(rnorm(n), 2), g = sample(c("a", "b", "c"), n, TRUE),
  h = sample(c("u", "v"), n, TRUE), b = runif(n) < 0.5, k = sample(c(2, 5, 10), n, TRUE),
  Sepal.Length = round(runif(n, 4, 8), 1), s = rbinom(n, 5, 0.4), f = rbinom(n, 5, 0.6) + 1
)
d$y <- round(3 + d$x + rnorm(n), 2)
# R finds knots and centres before it leaves these rows out.
d$y[c(which.max(d$x), 7, 8, 9)] <- NA
d$b[11] <- NA
write.csv(d, "formulas.csv", row.names = FALSE, quote = FALSE, na = "")

# Operators: the rank of the design, and the residual sum of squares, which fixes its span.
pick <- function(choices) choices[sample(length(choices), 1)]
random <- function(depth) {
  r <- runif(1)
  if (depth == 0 || r < 0.1) return(pick(c(rep(c("x", "z", "g", "h", "b"), 7), "0", "1", "-1", ".")))
  if (r < 0.3) return(sprintf("(%s)", random(depth - 1)))
  if (r < 0.35) return(sprintf("(%s + %s)%s", random(depth - 1), random(0), pick(c("^2", "**3"))))
  sign <- pick(c(" + ", " + ", " + ", " + ", " - ", " * ", ":", ":", "/", " %in% "))
  paste0(random(depth - 1), sign, random(depth - 1))
}
chosen <- c(
  "(x + z - 1)", "(x + 0) + z", "0 + x + 1", "x - 0", "x - (z - 1)", "x - (z + 1)", "0 + (1 + x)",
  "-1 + g", "--1 + x", "+x", "(x - 1) * g", "(1 + x):g", "x %in% g", "x + z %in% g",
  "x * z %in% g", "x %in% (g + h)", "(g + h)/x", "g/h/x", "g/(x - 1)", "g:h", "0 + g:h", "0 + b",
  "x:b", "x + x:b", "0 + x:g + h", "(x + z + g)^2 - x:z", ".^2", ". - g", "z + . - z"
)
whole <- na.omit(d)[c("y", "x", "z", "g", "h", "b")]
spans <- lapply(setNames(nm = unique(c(chosen, replicate(150, random(3))))), function(right) {
  decomposed <- qr(suppressWarnings(model.matrix(as.formula(paste("y ~", right)), whole)))
  c(decomposed$rank, sum(qr.resid(decomposed, whole$y)^2))
})

# Functions: the coefficients, and the fitted value of the first row.
linear <- c(
  "factor(k)", "as.factor(k) * x", "0 + factor(k)", "factor(k, levels = c(10, 2, 5, 7))",
  "factor(k, labels = c('low', 'mid', 'high'))", "factor(g, c('a', 'b', 'c'), c('A', 'B', 'A'))",
  "factor(round(z) %% 2)", "ordered(k)", "factor(g, levels = c('c', 'a', 'b'), ordered = TRUE)",
  "relevel(factor(g), ref = 'c')", "relevel(factor(k), '10')", "0 + relevel(factor(k), 2)",
  "C(factor(g), contr.sum)", "C(factor(k), contr.helmert)", "interaction(g, h)",
  "interaction(k, b, sep = '_')", "ns(x, 3)", "ns(x, df = 4):h", "splines::ns(x)",
  "ns(x, knots = c(3, 2))", "ns(x, knots = 3, Boundary.knots = c(2, 4))",
  "0 + ns(log(x), 3, intercept = TRUE)", "ns(x, df = 3, Boundary.knots = c(1.5, 4.5))",
  "bs(x, 5)", "bs(x, degree = 1, knots = 3)", "bs(x, knots = c(3, 2), Boundary.knots = c(0, 6))",
  "0 + bs(x, df = 5, intercept = TRUE)", "poly(x, 3)", "poly(x, degree = 2, raw = TRUE)",
  "poly(x, 2, raw = T) * h", "scale(x)", "scale(x, scale = FALSE)", "scale(x, center = FALSE)",
  "scale(x, 3, 2) + I(scale(x)^2)", "log(x, 2)", "log(x, base = 10) + log2(k)", "log10(x)",
  "log (x) + sqrt(x) + abs(z)", "x + I(x^2) + I(x**2)", "I(-z^2) + I(2^-x)", "exp(-x^2 / 10)",
  "I(2 * k %% 3)", "I((2 * k) %% 3)", "I(-k %/% 3 + 1L)", "I(x / k %% 3 %% 4)",
  "I(x > 2 & z < 0)", "I(x > 4 | z < 0 & k > 2)", "I(!x > 3)", "I(!b)", "I(k & z > 0)",
  "I((x > 2) + (x > 4))", "I((x > 2) - (z > 0))", "0 + I(-(x > 3))", "0 + I((x > 2) * (z > 0))",
  "0 + I(x > 3)", "z:I(x > 3)", "0 + I(b)", "I(g %in% c('a', 'c'))", "I(!k %in% c(2, 5))",
  "I(b == TRUE)", "I(ifelse(x > 3, g, h) != h)", "cut(x, 3)", "cut(x, c(0, 2, 3.5, Inf))",
  "cut(k, c(2, 5, 10), include.lowest = TRUE)", "cut(k, c(2, 5, 11), right = FALSE)",
  "cut(x, seq(1, 5, by = 2), labels = c('low', 'high'))", "cut(x, 4, labels = FALSE)",
  "ifelse(x > 3, x - 3, 0)", "ifelse(b, 'yes', 'no')", "ifelse(x > 3, g, 'none')",
  "ifelse(z > 0, log(z), 0)", "I(z > 0 & log(z) > -1)", "x + pmax(x - 3, 0)", "pmin(x, 4, k)",
  "floor(x) + ceiling(z) + as.integer(z) + round(x, 1)", "0 + as.numeric(x > 3)",
  "Sepal.Length * h", "log(Sepal.Length) + I(Sepal.Length^2)", "x + offset(z)",
  "offset(log(x, 2)) + z + offset(Sepal.Length / 2)",
  "I((x - mean(x)) / sd(x))", "I(x > median(x))", "I(x / max(x)) + I(z - min(z, na.rm = TRUE))",
  "cut(x, quantile(x, c(0, 0.3, 1)), include.lowest = TRUE)"
)
others <- c("log(y, 2) ~ x", "log(Sepal.Length) ~ x", "I(y^2 %% 7) ~ x", "pmin(y, 6) ~ x")
binary <- c(
  "cbind(s, f) ~ x", "cbind(s, k + 3 - s) ~ k + offset(z / 4)", "I(Sepal.Length > 6 & !z > 1) ~ x",
  "ifelse(y > 6, TRUE, FALSE) ~ z"
)
each <- function(formulas, model, ...) lapply(setNames(nm = formulas), function(formula) {
  fit <- suppressWarnings(model(as.formula(formula), data = d, ...))
  list(coefficients = unname(coef(fit)), first = fitted(fit)[["1"]])
})
answers <- list(
  spans = spans,
  gaussian = each(c(paste("y ~", linear), others), lm),
  bernoulli = each(binary, glm, family = binomial, epsilon = 1e-14),
  beyond = unname(predict(lm(y ~ ns(x, 4), d), data.frame(x = c(-1, 9)))),
  intervals = levels(cut(d$x, 3))
)
text <- jsonlite::toJSON(answers, digits = I(11))
writeLines(gsub('(?<=[]}],)(?="(?!first))', "\n", text, perl = TRUE), "formulas.json")
