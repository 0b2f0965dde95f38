# GPTL's Bayesian mixture model (BMM), for realistic_peers.py. Arguments: a directory, the sample count, R2, a seed.
# The directory has the centred dosages (dosages.bin), the trait (y.txt), and each variant's region and prior effect.
suppressMessages({
    library(Matrix)
    library(GPTL)
})
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
sample_count <- as.integer(arguments[2])
set.seed(as.integer(arguments[4]))
variants <- read.csv("variants.csv")
y <- scan("y.txt", quiet = TRUE)
X <- matrix(readBin("dosages.bin", "double", sample_count * nrow(variants)), sample_count)
blocks <- lapply(split(seq_len(ncol(X)), variants$region), function(columns) crossprod(X[, columns]))
XX <- as(bdiag(blocks), "generalMatrix")
Xy <- crossprod(X, y)
B <- cbind(variants$prior, 0)
rownames(XX) <- colnames(XX) <- rownames(Xy) <- rownames(B) <- variants$rsid
# With a block-diagonal X'X, GPTL's manual fixes the error variance.
fit <- BMM(XX, Xy, B, mean(y), var(y), sample_count, R2 = as.numeric(arguments[3]), fixVarE = TRUE, verbose = FALSE)
writeLines(format(fit$b, digits = 10), "effects.txt")
