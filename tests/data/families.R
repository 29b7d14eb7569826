# Writes its tables and families.json. Run in this folder: Rscript families.R
# Needs Debian's r-cran-{mass,sandwich,survival,lme4,pscl,ordinal,nnet,survey,glmmtmb,numderiv,jsonlite}.
#
# Significant digits to trust (an estimate near zero: relative to its standard error):
#   glm, svyglm, survreg, clm   9; log-likelihoods 11
#   glm.nb                      8; theta's standard error 6
#   glmmTMB                     estimates 7, standard errors 3 (`refined`: 6); log-likelihoods 10
#   polr, multinom, zeroinfl    estimates 5, standard errors 3 (`refined`: 8 and 6); log-likelihoods 10
#   glmer                       estimates 6, standard errors 5; log-likelihoods 10
#   clmm                        estimates 4, standard errors 3 (`refined`: 8 and 6); log-likelihoods 7
#   profile intervals           interpolated: 4 from glm and clm, 3 from the others
# Predictions and residuals are as good as the estimates, and are for the first five rows.
# `refined` is not the package's own output: it is the same likelihood with Richardson derivatives.
suppressMessages({library(MASS); library(sandwich); library(survival); library(lme4); library(pscl); library(ordinal)
                  library(nnet); library(survey); library(glmmTMB); library(jsonlite)})
options(warn = 1)
from <- function(name, package, file = name) { e <- new.env(); data(list = file, package = package, envir = e); e[[name]] }
# Models are fitted to the file as read back. Text is sorted by code point, as Python sorts it.
keep <- function(name, d, columns = names(d)) {
  file <- paste0(name, ".csv")
  write.csv(d[columns], file, row.names = FALSE)
  d <- read.csv(file)
  d[] <- lapply(d, function(x) if (is.character(x)) factor(x, sort(unique(x), method = "radix")) else x)
  structure(d, file = file)
}
label <- function(prefix, x) sprintf("%s%02d", prefix, as.integer(as.character(x)))
se <- function(v) as.list(sqrt(diag(as.matrix(v))))
rows <- function(m) lapply(asplit(m, 1), as.numeric)
first <- function(x) if (is.matrix(x)) unname(x[1:5, ]) else as.numeric(x)[1:5]
pair <- function(estimate, std_error) list(estimate = as.numeric(estimate), std_error = as.numeric(std_error))
logged <- function(name, value, std_error)
  setNames(list(pair(exp(value), exp(value) * std_error), pair(value, std_error)), c(name, paste0("log_", name)))
predicted <- function(p) list(fit = first(p$fit), std_error = first(p$se.fit))
text <- function(call) paste(deparse(call, 500), collapse = "")
about <- function(m, d, information) {
  used <- d[intersect(names(d), all.vars(getCall(m)))]
  list(data = attr(d, "file"), call = text(getCall(m)), levels = lapply(Filter(is.factor, used), levels), information = information)
}
basics <- function(m, d, information, estimate = coef(m), v = vcov(m))
  c(about(m, d, information), list(estimate = as.list(estimate), std_error = se(v)[names(estimate)], loglik = c(logLik(m))))
# Newton steps on a log-likelihood written out here, from the package's answer.
refine <- function(loglik, start) {
  scale <- sqrt(diag(solve(-optimHess(start, loglik))))
  for (i in 1:3) {
    moved <- function(z) loglik(start + scale * z)
    v <- solve(-numDeriv::hessian(moved, 0 * start, method.args = list(eps = 0.2)))
    start <- start + scale * c(v %*% numDeriv::grad(moved, 0 * start, method.args = list(eps = 0.2)))
  }
  list(estimate = as.list(start), std_error = as.list(scale * sqrt(diag(v))), loglik = loglik(start))
}

tight <- glm.control(epsilon = 1e-14, maxit = 200)
# glm keeps the weights of its last but one step, so a second fit sharpens the standard errors.
settled <- function(m) { again <- eval(bquote(update(m, start = .(coef(m))))); again$call <- m$call; again }
glm_rows <- function(m, d, ...) list(prediction = predicted(predict(m, d[1:5, ], type = "response", se.fit = TRUE, ...)),
  pearson = first(resid(m, "pearson")), deviance_residuals = first(resid(m, "deviance")), deviance = deviance(m))
glm_case <- function(m, d, information) c(basics(m, d, information), glm_rows(m, d),
  list(profile = rows(suppressMessages(confint(profile(m, del = 0.05, maxsteps = 200))))))

# nlminb stops early whatever its tolerance; Newton steps on TMB's exact gradient finish the fit.
polished <- function(start, objective, gradient, control) {
  fit <- nlminb(start, objective, gradient, control = control)
  for (i in 1:3) fit$par <- fit$par - solve(optimHess(fit$par, objective, gradient), c(gradient(fit$par)))
  stopifnot(max(abs(gradient(fit$par))) < 1e-6)
  fit$objective <- c(objective(fit$par))
  fit
}
tmb_tight <- glmmTMBControl(optimizer = polished, optCtrl = list(iter.max = 1000, eval.max = 1000))
tmb_case <- function(m, d, dispersion = NULL) {
  b <- fixef(m); par <- m$fit$par; errors <- sqrt(diag(m$sdr$cov.fixed))
  part <- function(block, x, labels) as.list(setNames(x[names(par) == block], labels))
  blocks <- function(errors) {
    auxiliary <- list()
    if (!is.null(dispersion)) auxiliary <- logged(dispersion, par[["betad"]], errors[names(par) == "betad"])
    if ("theta" %in% names(par)) auxiliary <- c(auxiliary, logged("group_sd", par[["theta"]], errors[names(par) == "theta"]))
    result <- list(std_error = part("beta", errors, names(b$cond)), auxiliary = auxiliary)
    if (length(b$zi)) result$zero <- list(estimate = as.list(b$zi), std_error = part("betazi", errors, names(b$zi)))
    if (length(b$disp) > 1) result$log_dispersion <- list(estimate = as.list(b$disp), std_error = part("betad", errors, names(b$disp)))
    Filter(length, result)
  }
  case <- c(about(m, d, "observed"), list(estimate = as.list(b$cond), loglik = c(logLik(m))), blocks(errors))
  case$prediction <- predicted(predict(m, type = "response", se.fit = TRUE))
  if ("theta" %in% names(par)) case$prediction_at_zero_effect <- predicted(predict(m, type = "response", se.fit = TRUE, re.form = NA))
  # glmmTMB 1.1.5 has no deviance residuals, and Pearson ones only for the simpler models.
  # For beta and Gamma these leave out the dispersion: they divide by sqrt(mu * (1 - mu)) and by mu.
  if (!length(b$zi) && length(b$disp) <= 1) case$pearson <- first(resid(m, "pearson"))
  ends <- confint(profile(m, parm = seq_along(b$cond), stepfac = 0.1, npts = 40))
  case$profile <- setNames(rows(as.matrix(ends)), names(b$cond))
  case$refined <- blocks(sqrt(diag(solve(numDeriv::jacobian(function(p) c(m$obj$gr(p)), par, method.args = list(d = 1e-2))))))
  case
}
out <- list()

# Days absent from school in New South Wales: S. Quine, in Aitkin (1978); from MASS.
quine <- keep("quine", MASS::quine)
m <- glm.nb(Days ~ Eth + Sex + Age + Lrn, quine, control = glm.control(epsilon = 1e-13, maxit = 200))
out$quine_negbin <- c(glm_case(m, quine, "expected"), list(auxiliary = list(theta = pair(m$theta, m$SE.theta)),
  note = "Coefficients' errors and profiles hold theta fixed; theta's error is observed, with the means held fixed."))
m <- glmmTMB(Days ~ Eth + Sex + Age + Lrn, quine, nbinom2, control = tmb_tight)
out$quine_negbin_tmb <- tmb_case(m, quine, "theta")
m <- glmmTMB(Days ~ Eth + Sex + Age + Lrn, quine, nbinom2, dispformula = ~Sex, control = tmb_tight)
out$quine_negbin_dispersion <- c(tmb_case(m, quine), list(note = "log_dispersion models log(theta); the variance is mu + mu^2 / theta."))
m <- settled(glm(Days ~ Eth + Sex + Age + Lrn, poisson, quine, control = tight))
dropped <- drop1(m, test = "LRT")[-1, ]
out$quine_poisson <- c(glm_case(m, quine, "expected = observed"), list(
  hc0 = se(vcovHC(m, "HC0")), hc1 = se(vcovHC(m, "HC1")), hc3 = se(vcovHC(m, "HC3")),
  leverages = first(hatvalues(m)), cooks = first(cooks.distance(m)),
  drop1 = lapply(asplit(as.matrix(dropped), 1), function(r) list(df = r[["Df"]], statistic = r[["LRT"]], p_value = r[["Pr(>Chi)"]]))))

# Satisfaction with housing in Copenhagen: Madsen (1976); from MASS.
housing <- keep("housing", MASS::housing)
housing$Sat <- ordered(housing$Sat, c("Low", "Medium", "High"))
covariates <- housing[c("Infl", "Type", "Cont")]
X <- model.matrix(~ Infl + Type + Cont, housing)
cuts <- function(estimate, v) Map(pair, estimate, se(v)[names(estimate)])
for (link in c("logit", "probit", "cloglog")) {
  m <- eval(bquote(polr(Sat ~ Infl + Type + Cont, housing, Freq, Hess = TRUE, method = .(sub("logit", "logistic", link)),
                        control = list(reltol = 1e-15, maxit = 5000))))
  out[[paste0("housing_polr_", link)]] <- c(basics(m, housing, "observed"), list(auxiliary = cuts(m$zeta, vcov(m)),
    probabilities = first(fitted(m)), deviance = deviance(m), profile = rows(suppressMessages(confint(m)))))
  m <- eval(bquote(clm(Sat ~ Infl + Type + Cont, data = housing, weights = Freq, link = .(link),
                       control = list(gradTol = 1e-10, relTol = 1e-12))))
  p <- predict(m, covariates, se.fit = TRUE)
  out[[paste0("housing_clm_", link)]] <- c(basics(m, housing, "observed", m$beta), list(auxiliary = cuts(m$alpha, vcov(m)),
    probabilities = first(p$fit), probabilities_std_error = first(p$se.fit),
    profile = rows(confint(profile(m, nsteps = 60, max.steps = 300, control = list(gradTol = 1e-8)))),
    note = "P(Sat <= level) = F(threshold - x'b)."))
}
m <- multinom(Sat ~ Infl + Type + Cont, housing, Freq, Hess = TRUE, reltol = 1e-16, abstol = 0, maxit = 5000, trace = FALSE)
b <- setNames(c(t(coef(m))), rownames(vcov(m)))
out$housing_multinomial <- c(basics(m, housing, "expected = observed", b), list(probabilities = first(fitted(m)), deviance = deviance(m),
  refined = refine(function(b) {
    eta <- cbind(0, X %*% matrix(b, ncol = 2))
    sum(housing$Freq * (eta[cbind(seq_len(nrow(X)), as.integer(housing$Sat))] - log(rowSums(exp(eta)))))
  }, b)))

# Articles by biochemistry doctoral students: Long (1990); from pscl.
biochemists <- keep("biochemists", from("bioChemists", "pscl"))
for (dist in c("poisson", "negbin")) for (zero in list(1, quote(ment))) {
  m <- eval(bquote(zeroinfl(art ~ fem + mar + kid5 + phd + ment | .(zero), biochemists, dist = .(dist), reltol = 1e-16)))
  case <- c(basics(m, biochemists, "observed"), list(prediction = list(fit = first(fitted(m))), pearson = first(resid(m, "pearson")),
    structural_zero_probability = first(predict(m, type = "zero")), probability_of_zero = first(predict(m, type = "prob")[, 1])))
  if (dist == "negbin") case$auxiliary <- logged("theta", log(m$theta), m$SE.logtheta)
  X <- model.matrix(m, "count"); Z <- model.matrix(m, "zero"); y <- biochemists$art
  if (dist == "negbin" && !is.name(zero)) {
    limit <- glm.nb(art ~ fem + mar + kid5 + phd + ment, biochemists, control = glm.control(epsilon = 1e-13, maxit = 200))
    case$limit <- list(call = text(limit$call), estimate = as.list(coef(limit)), theta = limit$theta, loglik = c(logLik(limit)))
    case$note <- "The zero intercept is -Inf: its value and error here only show where the search stopped. limit is the supremum."
  } else case$refined <- refine(function(b) {
    mu <- exp(X %*% b[seq_len(ncol(X))]); extra <- plogis(Z %*% b[ncol(X) + seq_len(ncol(Z))])
    count <- if (dist == "negbin") dnbinom(y, exp(b[["log_theta"]]), mu = mu) else dpois(y, mu)
    sum(log(extra * (y == 0) + (1 - extra) * count))
  }, c(coef(m), if (dist == "negbin") c(log_theta = log(m$theta))))
  out[[paste0("biochemists_", dist, if (is.name(zero)) "_ment" else "_constant")]] <- case
}

survreg_tight <- survreg.control(rel.tolerance = 1e-14, maxiter = 200)
survreg_case <- function(m, d) c(basics(m, d, "observed"), list(
  auxiliary = logged("scale", log(m$scale), se(vcov(m))[["Log(scale)"]]),
  prediction = predicted(predict(m, d, type = "response", se.fit = TRUE)),
  quantiles = lapply(c("0.5" = 0.5, "0.9" = 0.9), function(p) predicted(predict(m, d, type = "quantile", p = p, se.fit = TRUE))),
  deviance_residuals = first(resid(m, "deviance")), note = "prediction is x'b, or exp(x'b) for a log-time model, and so not always the mean."))
# Survival with advanced lung cancer: Loprinzi et al. (1994); from survival. Here status is 1 for a death, 0 if censored.
lung <- keep("lung", transform(survival::lung, status = status - 1), c("time", "status", "age", "sex"))
for (dist in c("weibull", "lognormal", "gaussian")) {
  m <- eval(bquote(survreg(Surv(time, status) ~ age + sex, lung, dist = .(dist), control = survreg_tight)))
  out[[paste0("lung_", dist)]] <- survreg_case(m, lung)
}
m <- survreg(Surv(time, status) ~ age + sex, lung, robust = TRUE, control = survreg_tight)
out$lung_weibull$robust <- setNames(se(m$var), c(names(coef(m)), "log_scale"))
# Spending on durable goods: Tobin (1958); from survival.
tobin <- keep("tobin", survival::tobin)
m <- survreg(Surv(durable, durable > 0, type = "left") ~ age + quant, tobin, dist = "gaussian", control = survreg_tight)
out$tobin <- survreg_case(m, tobin)

# Academic Performance Index of schools: California Department of Education; samples from survey.
apistrat <- keep("apistrat", from("apistrat", "survey", "api"), c("api00", "sch.wide", "enroll", "ell", "meals", "mobility", "pw"))
apiclus1 <- keep("apiclus1", from("apiclus1", "survey", "api"), c("api00", "ell", "meals", "mobility", "dnum", "pw"))
survey_case <- function(m, d) {
  m <- settled(m)
  p <- predict(m, d[1:5, ], type = "response")
  c(about(m, d, "sandwich, times G / (G - 1) for G sampling units"), list(design = text(m$survey.design$call),
    estimate = as.list(coef(m)), std_error = se(vcov(m)), df_residual = m$df.residual, wald = rows(confint(m)),
    prediction = list(fit = first(coef(p)), std_error = first(SE(p))), pearson = first(resid(m, "pearson")),
    deviance_residuals = first(resid(m, "deviance")), deviance = deviance(m),
    note = "There is no likelihood. Pearson residuals are unweighted; deviance and its residuals use weights rescaled to a mean of 1."))
}
schools <- svydesign(ids = ~1, weights = ~pw, data = apistrat)
districts <- svydesign(ids = ~dnum, weights = ~pw, data = apiclus1)
out$apistrat_gaussian <- survey_case(svyglm(api00 ~ ell + meals + mobility, schools, control = tight), apistrat)
out$apistrat_binomial <- survey_case(svyglm(sch.wide == "Yes" ~ ell + meals, schools, family = quasibinomial, control = tight), apistrat)
out$apistrat_poisson <- survey_case(svyglm(enroll ~ ell + meals, schools, family = quasipoisson, control = tight), apistrat)
out$apiclus1_gaussian <- survey_case(svyglm(api00 ~ ell + meals + mobility, districts, control = tight), apiclus1)

# Black cherry trees: Ryan, Joiner and Ryan (1976); from datasets.
trees <- keep("trees", datasets::trees)
m <- settled(glm(Volume ~ log(Girth) + log(Height), Gamma("log"), trees, control = tight))
shape <- gamma.shape(m, it.lim = 100, eps.max = 1e-9)
out$trees_gamma <- c(about(m, trees, "expected"), list(estimate = as.list(coef(m)), std_error = se(vcov(m, dispersion = 1 / shape$alpha)),
  auxiliary = list(shape = pair(shape$alpha, shape$SE)),
  loglik = sum(dgamma(trees$Volume, shape$alpha, shape$alpha / fitted(m), log = TRUE))), glm_rows(m, trees, dispersion = 1 / shape$alpha),
  list(glm_defaults = c(glm_case(m, trees, "expected")[c("std_error", "loglik", "profile")], dispersion = summary(m)$dispersion),
       note = "At dispersion = 1 / shape, with residuals unscaled. glm_defaults has Pearson's dispersion, and deviance / n in its loglik."))
out$trees_gamma_tmb <- tmb_case(glmmTMB(Volume ~ log(Girth) + log(Height), trees, Gamma("log"), control = tmb_tight), trees, "shape")

# French-speaking Swiss provinces, about 1888: Mosteller and Tukey (1977); from datasets. Agriculture is a proportion here.
swiss <- keep("swiss", transform(datasets::swiss, Agriculture = Agriculture / 100), c("Agriculture", "Education", "Catholic"))
out$swiss_beta <- tmb_case(glmmTMB(Agriculture ~ Education + Catholic, swiss, beta_family, control = tmb_tight), swiss, "precision")

# Car insurance claims: Baxter, Coutts and Ross (1980); from MASS.
insurance <- keep("insurance", transform(MASS::Insurance, District = label("D", District)))
m <- settled(glm(Claims ~ District + Group + Age + offset(log(Holders)), poisson, insurance, control = tight))
out$insurance_poisson <- glm_case(m, insurance, "expected = observed")

# Mixed models: predictions and residuals are at the groups' conditional modes unless named otherwise.
# Epileptic seizures: Thall and Vail (1990); from MASS.
epil <- keep("epil", transform(MASS::epil, subject = label("S", subject)), c("y", "lbase", "trt", "subject"))
glmer_tight <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-10, maxfun = 1e5))
m <- glmer(y ~ lbase + trt + (1 | subject), epil, poisson, nAGQ = 1, control = glmer_tight)
out$epil_poisson_glmer <- c(basics(m, epil, "observed", fixef(m)), list(
  auxiliary = list(group_sd = pair(getME(m, "theta"), sqrt(2 * solve(m@optinfo$derivs$Hessian)[1, 1]))),
  prediction = list(fit = first(fitted(m))), prediction_at_zero_effect = list(fit = first(predict(m, type = "response", re.form = NA))),
  pearson = first(resid(m, "pearson")), deviance_residuals = first(resid(m, "deviance")), deviance = deviance(m),
  profile = setNames(rows(suppressMessages(confint(m))), c("group_sd", names(fixef(m))))))
out$epil_poisson_tmb <- tmb_case(glmmTMB(y ~ lbase + trt + (1 | subject), epil, poisson, control = tmb_tight), epil)
out$epil_negbin_tmb <- tmb_case(glmmTMB(y ~ lbase + trt + (1 | subject), epil, nbinom2, control = tmb_tight), epil, "theta")

# Bitterness of wine: Randall (1989); from ordinal.
wine <- keep("wine", transform(ordinal::wine, rating = as.integer(rating), judge = label("J", judge)), c("rating", "temp", "contact", "judge"))
wine$rating <- ordered(wine$rating)
# Tighter than this, clmm's inner search stalls and its standard errors go wrong in the second digit.
clmm_tight <- clmm.control("ucminf", gradTol = 1e-6, maxIter = 200, grtol = 1e-8, grad = "central")
# Adaptive Gauss-Hermite quadrature; one point is Laplace's approximation.
wine_loglik <- function(b, points) {
  rule <- GHrule(points); edges <- c(-Inf, b[1:4], Inf); group_sd <- exp(b[[7]])
  sum(sapply(split(wine, wine$judge), function(d) {
    eta <- b[[5]] * (d$temp == "warm") + b[[6]] * (d$contact == "yes")
    lower <- edges[as.integer(d$rating)] - eta; upper <- edges[as.integer(d$rating) + 1] - eta
    joint <- function(u) prod(plogis(upper - u) - plogis(lower - u)) * dnorm(u, 0, group_sd)
    curvature <- function(u) sum(dlogis(upper - u) + dlogis(lower - u)) + group_sd^-2
    u <- 0
    for (i in 1:20) u <- u + (sum(plogis(upper - u) + plogis(lower - u) - 1) - u / group_sd^2) / curvature(u)
    width <- curvature(u)^-0.5
    log(width * sum(rule[, "w"] * sapply(u + width * rule[, "z"], joint) / dnorm(rule[, "z"])))
  }))
}
for (points in c(1, 10)) {
  m <- eval(bquote(clmm(rating ~ temp + contact + (1 | judge), wine, nAGQ = .(points), control = clmm_tight)))
  v <- vcov(m)
  out[[if (points == 1) "wine_laplace" else "wine_quadrature"]] <- c(basics(m, wine, "observed", m$beta), list(
    # With one scalar random effect, clmm works with the log of its standard deviation.
    auxiliary = c(cuts(m$alpha, v), logged("group_sd", log(c(m$ST$judge)), sqrt(v[nrow(v), nrow(v)]))),
    probability_of_observed = first(fitted(m)),
    refined = refine(function(b) wine_loglik(b, points), c(coef(m), log_group_sd = log(c(m$ST$judge))))))
}

# Reaction times under sleep deprivation: Belenky et al. (2003); sleepstudy from lme4.
reaction <- keep("reaction", transform(lme4::sleepstudy, Subject = label("S", Subject)))
out$reaction_gamma_tmb <- tmb_case(glmmTMB(Reaction ~ Days + (1 | Subject), reaction, Gamma("log"), control = tmb_tight), reaction, "shape")
# Salamanders in streams: Price et al. (2016); from glmmTMB.
salamanders <- keep("salamanders", glmmTMB::Salamanders, c("count", "mined", "site"))
m <- glmmTMB(count ~ mined + (1 | site), salamanders, poisson, ziformula = ~1, control = tmb_tight)
out$salamanders_zip_tmb <- tmb_case(m, salamanders)

packages <- c("base", "MASS", "sandwich", "survival", "lme4", "pscl", "ordinal", "nnet", "survey", "glmmTMB")
out$versions <- sapply(packages, function(p) format(packageVersion(p)), simplify = FALSE)
write_json(out, "families.json", auto_unbox = TRUE, digits = NA, pretty = TRUE)
