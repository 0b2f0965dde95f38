output "hail_version" {
  description = "var.hail_version, or its default."
  value       = local.hail_version
}

output "platform_version" {
  description = "var.platform_version, or its default."
  value       = local.platform_version
}

output "spark_version" {
  description = "Spark minor version of the resolved pair."
  value       = local.spark_version
}

output "python_version" {
  description = "Python minor version to install Hail into."
  value       = local.runtime.python_version
}

output "is_compatible" {
  description = "If false, the caller must fail the plan with error_message, and the other outputs are unspecified."
  value = alltrue([
    var.hail_version == null || local.hail_spark_version == local.spark_version,
    var.platform_version == null || local.platform_spark_version == local.spark_version,
  ])
}

output "error_message" {
  description = "Names the requested pair and lists the supported pairs."
  value = join("\n", concat(
    ["hail_version = \"${local.hail_version}\" with ${local.platform.variable_name} = \"${local.platform_version}\" is not supported. Supported pairs:"],
    local.supported_pairs,
    ["${local.platform.exclusions} Set only one of the two variables to get a compatible value for the other."],
  ))
}
