# Seconds for salso, with its defaults, on a CSV of draws x rows under a loss; then its partition.
arguments <- commandArgs(TRUE)
draws <- as.matrix(read.csv(arguments[1], header = FALSE))
loss <- if (arguments[2] == "vi") salso::VI() else salso::binder()
set.seed(1)
seconds <- system.time(estimate <- suppressWarnings(salso::salso(draws, loss = loss)))[["elapsed"]]
cat(seconds, as.vector(estimate))
