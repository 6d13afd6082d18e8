# Seconds for one EM iteration of flexmix or mixtools. The CSV has predictors, a response and starting labels.
arguments <- commandArgs(TRUE)
suppressMessages(library(arguments[2], character.only = TRUE))
table <- as.matrix(read.csv(arguments[1], header = FALSE))
x <- table[, 1:(ncol(table) - 2), drop = FALSE]
y <- table[, ncol(table) - 1]
start <- table[, ncol(table)]
k <- max(start)
lines <- sapply(1:k, function(label) coef(lm(y ~ x, subset = start == label)))

# Each returns the number of iterations that it took.
fit <- list(
  flexmix = function(steps) {
    flexmix(y ~ x, cluster = start, control = list(iter.max = steps, tolerance = 0, minprior = 0))@iter
  },
  mixtools = function(steps) {
    even <- rep(1 / k, k)
    length(regmixEM(y, x, even, lines, rep(sd(y), k), k, epsilon = -Inf, maxit = steps)$all.loglik) - 1
  }
)[[arguments[2]]]
timed <- function(steps) c(system.time(taken <- fit(steps))[["elapsed"]], taken)
best <- function(steps) pmin(timed(steps), timed(steps))
extra <- best(12) - best(2)
cat("\n", extra[1] / extra[2])
