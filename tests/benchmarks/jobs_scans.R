# The peers of the time courses in jobs_scans.py.

jobs$limma_f <- function() {
  library(limma)
  x <- features()
  function() {
    design <- model.matrix(~ strain * factor(time), d)
    fit <- eBayes(lmFit(x, design))
    topTable(fit, grep("strain", colnames(design)), Inf, sort.by = "none")$P.Value
  }
}

jobs$edger_spline <- function() {
  library(edgeR)
  x <- features()
  function() {
    design <- model.matrix(~ strain * splines::bs(time, df = 4), d)
    y <- estimateDisp(DGEList(x, lib.size = rep(1e6, nrow(d))), design)
    glmLRT(glmFit(y, design), grep("strain", colnames(design)))$table$PValue
  }
}
