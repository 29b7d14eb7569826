# Writes marginaleffects.json, with the answers of marginaleffects 0.32. Run it from the project's root.
suppressMessages({library(marginaleffects); library(jsonlite)})
# Its default differences leave only three digits in the error of a slope.
options(marginaleffects_numDeriv = list(method = "Richardson", method.args = list(d = 0.01)))
births <- read.csv("tests/data/birthwt.csv", stringsAsFactors = TRUE)
model <- glm(low ~ smoke * age + lwt + race, binomial, births, control = list(epsilon = 1e-14))

tidy <- function(x) list(estimate = x$estimate, std_error = x$std.error)
tested <- function(x) c(tidy(x), list(p_value = x$p.value, conf_low = x$conf.low, conf_high = x$conf.high))
smoking <- function(...) avg_comparisons(model, variables = "smoke", ...)
slopes <- avg_slopes(model, by = "race", variables = c("smoke", "age", "lwt"), eps = 1e-3)

write_json(list(
  risks = tidy(avg_predictions(model, variables = list(smoke = 0:1))),
  difference = tested(smoking()),
  ratio = tidy(smoking(comparison = "ratioavg")),
  log_ratio = tested(smoking(comparison = "lnratioavg")),
  log_odds_ratio = tested(smoking(comparison = "lnoravg")),
  by_race = tested(smoking(by = "race")),
  by_hypertension = tested(smoking(by = "ht", newdata = births)),
  at_ages = tested(smoking(by = "age", newdata = rbind(transform(births, age = 20), transform(births, age = 30)))),
  slopes = tested(slopes[order(slopes$race, match(slopes$term, c("smoke", "age", "lwt"))), ])
), "tests/data/marginaleffects.json", digits = 12)
