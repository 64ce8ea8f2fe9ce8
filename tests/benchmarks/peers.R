# Times one job in R. Usage: Rscript peers.R JOB DATA_FOLDER THIS_FOLDER.
# Reading the data is not timed.
arguments <- commandArgs(TRUE)
folder <- arguments[2]
d <- read.csv(file.path(folder, "data.csv"))
features <- function() {
  path <- file.path(folder, "features.bin")
  t(matrix(readBin(path, "double", file.size(path) / 8), nrow(d)))
}

# Each job loads what it needs, and returns the function to time.
jobs <- list(
  logistic = function() {
    loadNamespace("MASS")
    function() confint(glm(y ~ ., binomial, d))
  },
  mixed = function() {
    library(lme4)
    function() confint(lmer(y ~ x + (x | g), d, REML = FALSE), "beta_")
  },
  limma = function() {
    library(limma)
    x <- features()
    function() {
      fit <- eBayes(lmFit(x, model.matrix(~ group + age, d)))
      topTable(fit, 2, Inf, sort.by = "none")$P.Value
    }
  },
  limma_trend = function() {
    library(limma)
    x <- features()
    function() {
      fit <- eBayes(lmFit(x, model.matrix(~ group + age, d)), trend = TRUE, robust = TRUE)
      topTable(fit, 2, Inf, sort.by = "none")$P.Value
    }
  },
  estimatr = function() {
    library(estimatr)
    x <- features()
    design <- model.matrix(~ group + age, d)
    # This is the function behind lm_robust, which saves reading the formula for each feature.
    function() apply(x, 1, function(y) {
      lm_robust_fit(
        cbind(y), design, weights = NULL, cluster = d$site + 1L, se_type = "CR2", has_int = TRUE
      )$p.value[2]
    })
  },
  glmgampoi = function() {
    library(glmGamPoi)
    x <- features()
    fit <- function(...) glm_gp(x, ~group, d, size_factors = d$size, on_disk = FALSE, ...)
    # The defaults are timed. They refit at the trend's dispersion, so the estimates that are
    # comparable with ours come from a fit at each gene's own.
    estimates <- fit(overdispersion_shrinkage = FALSE)$Beta[, 2]
    function() {
      test_de(fit(), "group")
      estimates
    }
  },
  edger = function() {
    library(edgeR)
    x <- features()
    function() {
      design <- model.matrix(~group, d)
      y <- estimateDisp(DGEList(x, lib.size = d$size), design)
      glmLRT(glmFit(y, design, prior.count = 0), 2)$table$logFC * log(2)
    }
  },
  qvalue = function() {
    library(qvalue)
    function() sum(qvalue(2 * pnorm(-abs(d$z)))$qvalues < 0.05)
  },
  # R has no profile for these two, so each end is found by refitting with an offset.
  cox = function() {
    library(survival)
    x <- as.matrix(d[grep("^x", names(d))])
    function() ends(coxph(Surv(d$time, d$died) ~ x), x, function(rest, shift) {
      coxph(Surv(d$time, d$died) ~ rest + offset(shift))
    })
  },
  ordinal = function() {
    x <- as.matrix(d[grep("^x", names(d))])
    d$level <- factor(d$level)
    d$x <- x
    function() confint(MASS::polr(level ~ x, d, Hess = TRUE))
  }
)

# Each of these adds its own, as in `jobs$name <- function() ...`.
for (path in Sys.glob(file.path(arguments[3], "jobs_*.R"))) source(path)

ends <- function(fit, x, refit) t(sapply(seq_len(ncol(x)), function(j) {
  excess <- function(b) logLik(fit) - logLik(refit(x[, -j], b * x[, j])) - qchisq(0.95, 1) / 2
  se <- sqrt(vcov(fit)[j, j])
  sapply(c(-1, 1), function(side) {
    uniroot(excess, coef(fit)[j] + side * se * c(1.8, 2.2), tol = 1e-4 * se, extendInt = "yes")$root
  })
}))

suppressMessages(suppressWarnings({
  job <- jobs[[arguments[1]]]()
  seconds <- c()
  while (length(seconds) < 7 && sum(seconds) < 3) {
    start <- Sys.time()
    answer <- job()
    seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
  }
}))
writeBin(c(min(seconds), as.double(answer)), file.path(folder, "answer.bin"))
