# Writes limma's camera p-values for sets of Golub's genes to camera.csv.
#
# Run `Rscript camera.R` in this folder. tests/evidence/test_enrichment.py reads the file, and needs no R.
# A set is `size` genes, every `step`-th from `first` on (counting from 0), in the order of their
# means: genes of like mean are often correlated.

library(limma)
y <- t(read.csv("../../datasets/golub/golub_expression.csv.gz", row.names = 1))
design <- model.matrix(~leukemia, read.csv("../../datasets/golub/golub_samples.csv"))
sets <- expand.grid(size = c(1, 2, 15, 200), step = c(1, 3), first = c(0, 1000, 2400))
ranked <- order(rowMeans(y))
index <- with(sets, Map(function(n, by, at) ranked[at + 1 + by * (seq_len(n) - 1)], size, step, first))
estimated <- camera(y, index, design, inter.gene.cor = NA, sort = FALSE)
stated <- camera(y, index, design, inter.gene.cor = 0.02, sort = FALSE)
sets <- cbind(sets, estimated[c("Correlation", "Direction", "PValue")], stated = stated$PValue)
cat("# limma", format(packageVersion("limma")), "\n", file = "camera.csv")
suppressWarnings(write.table(sets, "camera.csv", TRUE, FALSE, ",", row.names = FALSE))
