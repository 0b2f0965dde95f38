# LDpred2-auto for accuracy_peers.py, with the settings of bigsnpr's tutorial.
# Arguments: the LD panel's directory, variants per block, the directory of gwas.csv, chains, seed.

library(bigsnpr)
arguments <- commandArgs(trailingOnly = TRUE)
panel_directory <- arguments[1]
block_size <- as.integer(arguments[2])
directory <- arguments[3]

ld_path <- file.path(panel_directory, "ld.rds")
if (!file.exists(ld_path)) {
  path <- file.path(panel_directory, "blocks.bin")
  values <- matrix(readBin(path, "double", file.size(path) / 8), nrow = block_size^2)
  blocks <- Matrix::bdiag(lapply(seq_len(ncol(values)), function(i) matrix(values[, i], block_size)))
  unlink(file.path(panel_directory, "ld.sbk"))
  saveRDS(as_SFBM(blocks, file.path(panel_directory, "ld"), compact = TRUE), ld_path)
}

start <- proc.time()
ld <- readRDS(ld_path)
gwas <- read.csv(file.path(directory, "gwas.csv"))
heritability <- snp_ldsc2(ld, gwas, ind.beta = gwas$column)[["h2"]]
set.seed(as.integer(arguments[5]))
chains <- snp_ldpred2_auto(
  ld, gwas,
  ind.corr = gwas$column,
  h2_init = max(heritability, 0.001),
  vec_p_init = seq_log(1e-4, 0.2, length.out = as.integer(arguments[4])),
  allow_jump_sign = FALSE,
  shrink_corr = 0.95
)

# A divergent chain implies a narrower range of marginal effects than the others.
effect_ranges <- vapply(chains, function(chain) diff(range(chain$corr_est)), 0)
converged_chains <- chains[which(effect_ranges > 0.95 * quantile(effect_ranges, 0.95, na.rm = TRUE))]
average_chains <- function(name) {
  Reduce(`+`, lapply(converged_chains, `[[`, name)) / length(converged_chains)
}

write(average_chains("beta_est"), file.path(directory, "effects.txt"), ncolumns = 1)
metadata <- data.frame(
  cpu_seconds = sum((proc.time() - start)[1:2]),
  chains = length(chains),
  chains_kept = length(converged_chains),
  heritability = average_chains("h2_est"),
  causal_fraction = average_chains("p_est")
)
write.csv(metadata, file.path(directory, "metadata.csv"), row.names = FALSE)
