# sva and limma on some splits. Usage: Rscript latent_factors.R FOLDER SAMPLES FEATURES.
# Reads values.bin, a split after another, and writes limma's p-values to pvalues.bin.
suppressMessages({library(sva); library(limma)})
arguments <- commandArgs(TRUE)
shape <- as.integer(arguments[2:3])
path <- file.path(arguments[1], "values.bin")
values <- readBin(path, "double", file.size(path) / 8)
design <- cbind(1, rep(0:1, each = shape[1] / 2))
set.seed(1)
pvalues <- apply(matrix(values, prod(shape)), 2, function(split) {
  y <- matrix(split, shape[2])
  found <- sva(y, design, design[, 1, drop = FALSE])
  eBayes(lmFit(y, cbind(design, if (found$n.sv > 0) found$sv)))$p.value[, 2]
})
writeBin(as.vector(pvalues), file.path(arguments[1], "pvalues.bin"))
