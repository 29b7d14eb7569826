# Writes mixed.json and its tables: lmerTest's and metafor's answers. Run it from the project's root.
suppressMessages({library(lmerTest); library(metafor); library(jsonlite)})

# Yates' (1935) split plot, made unbalanced by leaving out every fifth subplot.
oats <- MASS::oats[seq_len(72) %% 5 != 0, ]
write.csv(oats, "tests/data/oats.csv", row.names = FALSE, quote = FALSE)
# The BCG trials of Colditz et al. (1994), as log risk ratios.
bcg <- escalc("RR", ai = tpos, bi = tneg, ci = cpos, di = cneg, data = dat.bcg)
bcg <- data.frame(trial = bcg$trial, latitude = bcg$ablat, y = c(bcg$yi), se = sqrt(bcg$vi))
write.csv(bcg, "tests/data/bcg.csv", row.names = FALSE, quote = FALSE)

tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12))
answers <- function(formula, data) {
  m <- lmer(formula, data, control = tight)
  table <- coef(summary(m))
  tests <- anova(m, type = 2)
  list(
    labels = I(rownames(table)), estimate = I(table[, 1]), std_error = I(table[, 2]),
    df = I(table[, 3]), p_value = I(table[, 5]), loglik = c(logLik(m)),
    spreads = as.data.frame(VarCorr(m))$sdcor,
    last_term = if (nrow(tests)) unlist(tests[nrow(tests), 3:6], use.names = FALSE) else NA
  )
}
meta <- function(...) with(rma(y, sei = se, data = bcg, control = list(threshold = 1e-12), ...),
  list(tau2 = tau2, estimate = I(c(beta)), std_error = I(se)))

write_json(list(
  sleepstudy = answers(Reaction ~ Days + (Days | Subject), sleepstudy),
  penicillin = answers(diameter ~ 1 + (1 | plate) + (1 | sample), Penicillin),
  oats = answers(Y ~ V * N + (1 | B / V), oats),
  oats_additive = answers(Y ~ N + V + (1 | B / V), oats),
  bcg = meta(), bcg_latitude = meta(mods = ~latitude)
), "tests/data/mixed.json", auto_unbox = TRUE, digits = 10, pretty = TRUE)
