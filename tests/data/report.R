# Writes report.json: the numbers that the reports' sentences quote. Run it from the project's root.
suppressMessages({library(lmerTest); library(emmeans); library(MASS); library(jsonlite)})
read <- function(name) read.csv(Sys.glob(sprintf("*/data/%s.csv", name)), stringsAsFactors = TRUE)
tight <- glm.control(epsilon = 1e-14, maxit = 200)

# A function of the coefficients with its delta-method interval.
delta <- function(f, b, V, q = qnorm(0.975)) {
  g <- sapply(seq_along(b), function(j) {
    h <- replace(0 * b, j, 1e-5 * sqrt(V[j, j]))
    (f(b + h) - f(b - h)) / (2 * h[j])
  })
  f(b) + c(0, -q, q) * sqrt(drop(g %*% V %*% g))
}
# The mean prediction of a glm with some columns set, as a function of the coefficients.
mean_at <- function(m, d, ...) function(b) {
  for (name in names(list(...))) d[[name]][] <- list(...)[[name]]
  m$coefficients <- b
  mean(predict(m, d, type = "response"))
}
compared <- function(one, other, b, V, ...) c(one(b), other(b), delta(function(b) one(b) - other(b), b, V, ...))

d <- na.omit(read("titanic"))
m <- glm(survived ~ sex * passengerClass + age, binomial, d, control = tight)
cell <- function(sex, class) mean_at(m, d, sex = sex, passengerClass = class)
versus <- function(one, other) 100 * compared(one, other, coef(m), vcov(m))
titanic <- list(
  sex = lapply(c("1st", "2nd", "3rd"), function(k) versus(cell("male", k), cell("female", k))),
  class = unlist(lapply(c("female", "male"), function(s)
    lapply(c("2nd", "3rd"), function(k) versus(cell(s, k), cell(s, "1st")))), recursive = FALSE),
  age = 100 * delta(function(b) mean(dlogis(model.matrix(m) %*% b)) * b[["age"]], coef(m), vcov(m)))

# REML's variances and Satterthwaite's df. The design is balanced, so the coefficients are ML's too.
m <- lmer(distance ~ age * Sex + (age | Subject), read("orthodont"), control = lmerControl("bobyqa"))
rows <- function(x) unname(as.matrix(as.data.frame(x)[, tail(seq_along(as.data.frame(x)), 5)[c(1, 4, 5)]]))
emm_options(lmer.df = "satterthwaite")
means <- emmeans(m, ~ Sex | age, at = list(age = c(8, 12, 14)))
orthodont <- list(age = rows(emtrends(m, ~ Sex, var = "age")), sex = rows(confint(contrast(means, "trt.vs.ctrl"))),
                  means = matrix(predict(means), ncol = 2, byrow = TRUE), p = anova(m)["age:Sex", "Pr(>F)"])

d <- read("dnase")
m <- nls(density ~ bottom + (top - bottom) / (1 + (ec50 / conc)^hill), d, list(bottom = 0, top = 2.4, ec50 = 4.5, hill = 1))
# The least sum of squares at a fixed ec50, and where it reaches the F test's cut-off.
squares <- function(ec50) optimize(function(hill)
  deviance(lm(density ~ I(1 / (1 + (ec50 / conc)^hill)), d)), c(0.3, 3), tol = 1e-10)$objective
cutoff <- deviance(m) * (1 + qf(0.95, 1, df.residual(m)) / df.residual(m))
end <- function(range) uniroot(function(x) squares(x) - cutoff, range, tol = 1e-10)$root
curve <- function(x) function(b) b[[1]] + (b[[2]] - b[[1]]) / (1 + (b[[3]] / x)^b[[4]])
dnase <- list(ec50 = c(coef(m)[["ec50"]], end(c(2, 4.5)), end(c(4.5, 10))),
              rise = compared(curve(1.6), curve(0.2), coef(m), vcov(m), qt(0.975, df.residual(m))))

d <- read("endometrial")
least <- deviance(glm(HG ~ PI + EH, binomial, d[d$NV == 0, ], control = tight))
drop_at <- function(b) deviance(glm(HG ~ PI + EH + offset(b * NV), binomial, d, control = tight)) - least
endometrial <- exp(uniroot(function(b) drop_at(b) - qchisq(0.95, 1), c(0, 5), tol = 1e-10)$root)

d <- read("wine")
m <- polr(factor(rating) ~ temp + contact, d, Hess = TRUE, control = list(reltol = 1e-14))
top <- function(warm) function(b) 100 * mean(plogis(b[[1]] * warm + b[[2]] * (d$contact == "yes") - b[[6]]))
wine <- list(ratio = unname(exp(c(coef(m)[1], suppressMessages(confint(m))[1, ]))),
             top = compared(top(1), top(0), c(coef(m), m$zeta), vcov(m)))

d <- read("insurance")
m <- glm(Claims ~ District + Group + Age + offset(log(Holders)), poisson, d, control = tight)
insurance <- list(ratio = unname(exp(c(coef(m)[4], suppressMessages(confint(m))[4, ]))),
                  change = compared(mean_at(m, d, District = "D04"), mean_at(m, d, District = "D01"), coef(m), vcov(m)))

d <- read("mtcars")
m <- lm(log(mpg) ~ log(wt) + poly(hp, 2), d)
mtcars <- compared(mean_at(m, d, hp = 123), mean_at(m, d, hp = 66), coef(m), vcov(m), qt(0.975, df.residual(m)))

write_json(mget(c("titanic", "orthodont", "dnase", "endometrial", "wine", "insurance", "mtcars")),
           "tests/data/report.json", digits = 7, auto_unbox = TRUE)
