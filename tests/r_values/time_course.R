# Simulates time_course.csv, and adds limma's results for it, with a row for each gene.
#
# Run `Rscript time_course.R` in this folder. tests/scan/test_scan_members.py reads the file.

library(limma)
set.seed(1)
strain <- factor(rep(c("mut", "wt"), each = 6))
time <- factor(rep(c(0, 15, 30), 4))
y <- matrix(rnorm(40 * 12), 40) * sqrt(4 / rchisq(40, 4))
y[1:5, ] <- y[1:5, ] + outer(1:5, (strain == "wt") * (time != 0))
y <- round(y, 2)
fit <- lmFit(y, model.matrix(~ strain * time))
joint <- topTable(eBayes(fit), coef = c(2, 5, 6), number = Inf, sort.by = "none")
pair <- eBayes(contrasts.fit(fit, c(0, 0, -1, 1, -0.5, 0.5)))  # 30 less 15, over both strains.
found <- cbind(joint = joint$P.Value, pair = pair$p.value[, 1], last = fit$coefficients[, 6])
write.csv(data.frame(y, signif(found, 10)), "time_course.csv", row.names = FALSE)
