jobs$sva <- function() {
  library(sva)
  library(limma)
  x <- features()
  function() {
    design <- model.matrix(~group, d)
    found <- sva(x, design, design[, 1, drop = FALSE], n.sv = 3)
    topTable(eBayes(lmFit(x, cbind(design, found$sv))), 2, Inf, sort.by = "none")$logFC
  }
}

# The sets are given as positions, which spares camera the look-up of names that we make.
jobs$camera <- function() {
  library(limma)
  x <- features()
  n_sets <- nrow(x) %/% 4
  sets <- lapply(seq_len(n_sets) - 1, function(i) (4 * i + (1:80)^2 %/% 2 + 1:80) %% nrow(x) + 1)
  function() camera(x, sets, model.matrix(~group, d), inter.gene.cor = NA, sort = FALSE)$PValue
}

# No package weighs so many features at once, so this is the arithmetic that one would write.
jobs$combine <- function() {
  function() {
    at <- match(d$id1, d$id2)
    w1 <- 1 / d$se1^2
    w2 <- 1 / d$se2[at]^2
    p.adjust(2 * pnorm(-abs(w1 * d$b1 + w2 * d$b2[at]) / sqrt(w1 + w2)), "BH")
  }
}
