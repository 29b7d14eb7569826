# Writes emmeans.json, with the answers of emmeans 1.8.4 and lmerTest. Run it from the project's root.
suppressMessages({library(emmeans); library(lmerTest); library(jsonlite)})
emm_options(lmer.df = "satterthwaite")
read <- function(name) read.csv(sprintf("tests/data/%s.csv", name), stringsAsFactors = TRUE)

# Proportional weights average over the rows, as pm_mle does. In a balanced table they are equal.
answers <- function(model, specs, method = "revpairwise", adjust = "tukey", ...) {
  means <- emmeans(model, specs, weights = "proportional", ...)
  tidy <- function(x) {
    x <- as.data.frame(x)
    at <- match("SE", names(x))
    list(
      labels = do.call(paste, c(rev(x[seq_len(at - 2)]), sep = ", ")), estimate = x[[at - 1]],
      std_error = x$SE, df = x$df, conf_low = x[[at + 2]], conf_high = x[[at + 3]], p_value = x$p.value
    )
  }
  pairs <- summary(contrast(means, method), infer = TRUE, adjust = adjust)
  list(means = tidy(summary(means))[1:6], contrasts = tidy(pairs))
}

breaks <- read("warpbreaks")
full <- lm(breaks ~ wool * tension, breaks)
counts <- glm(breaks ~ wool * tension, poisson, breaks, control = list(epsilon = 1e-14))
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12))
oats <- lmer(Y ~ V * N + (1 | B / V), read("oats"), control = tight)

write_json(list(
  warpbreaks = answers(full, ~tension),
  by_wool = answers(full, ~ tension | wool),
  holm = answers(full, ~tension, "trt.vs.ctrl", "holm"),
  unbalanced = answers(lm(breaks ~ wool * tension, breaks[-c(1:5, 20, 30:32), ]), ~tension),
  ratios = answers(counts, ~ tension | wool, type = "response"),
  varieties = answers(oats, ~V),
  manures = answers(oats, ~ N | V)
), "tests/data/emmeans.json", digits = 12)
