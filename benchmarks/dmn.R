# Seconds for DirichletMultinomial to fit k = 1..7 to a CSV with taxa as rows, then the seven objectives.
suppressMessages(library(DirichletMultinomial))
counts <- t(as.matrix(read.csv(commandArgs(TRUE)[1], row.names = 1)))
seconds <- system.time(fits <- lapply(1:7, function(k) dmn(counts, k, seed = 1)))[["elapsed"]]
cat(seconds, sapply(fits, function(fit) goodnessOfFit(fit)[["NLE"]]))
