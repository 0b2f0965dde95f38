# Resolves a Hail version and a platform version, and checks that they are compatible.
#
# A Hail wheel is compiled for one Spark minor version, which also determines the Scala, Java and
# Python versions that it runs on. An unlisted version is rejected because its Spark is unknown.

locals {
  default_spark_version = "4.1"

  # Keyed by Spark version. The Hail bounds are inclusive values of N in 0.2.N.
  runtimes = {
    "4.1" = {
      minimum_hail_patch        = 140
      maximum_hail_patch        = 140
      python_version            = "3.12"
      description               = "Spark 4.1, Scala 2.13, Java 17 to 21, Python 3.12"
      default_platform_versions = { dataproc = "3.0.3-debian13", emr = "emr-spark-8.1.0" }
    }
    "3.5" = {
      minimum_hail_patch        = 134
      maximum_hail_patch        = 139
      python_version            = "3.11"
      description               = "Spark 3.5, Scala 2.12, Java 11 or 17, Python 3.11"
      default_platform_versions = { dataproc = "2.3.37-debian12", emr = "emr-7.9.0" }
    }
  }

  # `minimum` is the lower bound of the number that `pattern` captures.
  platform = {
    dataproc = {
      variable_name = "image_version"
      exclusions    = "Google has disallowed or withdrawn the earlier 2.2 and 2.3 images."
      release_series = [
        { spark_version = "4.1", pattern = "^3\\.0\\.([0-9]+)-debian13$", minimum = 0, description = "3.0.N-debian13" },
        { spark_version = "3.5", pattern = "^2\\.3\\.([0-9]+)-debian12$", minimum = 32, description = "2.3.N-debian12 (N >= 32)" },
        { spark_version = "3.5", pattern = "^2\\.2\\.([0-9]+)-debian12$", minimum = 87, description = "2.2.N-debian12 (N >= 87)" },
      ]
    }
    emr = {
      variable_name = "release_label"
      exclusions    = "emr-spark-8.0.0 has Spark 4.0, which no Hail release supports."
      release_series = [
        { spark_version = "4.1", pattern = "^emr-spark-8\\.1\\.([0-9]+)$", minimum = 0, description = "emr-spark-8.1.N" },
        { spark_version = "3.5", pattern = "^emr-7\\.([0-9]+)\\.[0-9]+$", minimum = 0, description = "emr-7.N.N" },
      ]
    }
  }[var.platform]

  # Each Spark version is null if its input is null, malformed or unsupported.
  hail_patch = try(tonumber(regex("^0\\.2\\.([0-9]+)(?:\\.post[0-9]+)?$", var.hail_version)[0]), -1)
  hail_spark_version = one([
    for spark_version, runtime in local.runtimes : spark_version
    if runtime.minimum_hail_patch <= local.hail_patch && local.hail_patch <= runtime.maximum_hail_patch
  ])
  platform_spark_version = one([
    for series in local.platform.release_series : series.spark_version
    if try(tonumber(regex(series.pattern, var.platform_version)[0]) >= series.minimum, false)
  ])

  spark_version    = coalesce(local.hail_spark_version, local.platform_spark_version, local.default_spark_version)
  runtime          = local.runtimes[local.spark_version]
  hail_version     = coalesce(var.hail_version, "0.2.${local.runtime.maximum_hail_patch}")
  platform_version = coalesce(var.platform_version, local.runtime.default_platform_versions[var.platform])

  supported_pairs = [
    for spark_version, runtime in local.runtimes : format(
      "- hail_version %s with %s %s: %s",
      join(" to ", distinct(formatlist("0.2.%d", [runtime.minimum_hail_patch, runtime.maximum_hail_patch]))),
      local.platform.variable_name,
      join(" or ", [for series in local.platform.release_series : series.description if series.spark_version == spark_version]),
      runtime.description,
    )
  ]
}
