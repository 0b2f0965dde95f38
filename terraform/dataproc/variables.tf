variable "name" {
  description = "Cluster name, and the name prefix of the other resources."
  type        = string
  default     = "xpblup"

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,19}[a-z0-9]$", var.name))
    error_message = "name = ${jsonencode(var.name)} is invalid: expected 2 to 21 lowercase letters, digits and hyphens, starting with a letter and not ending with a hyphen."
  }
}

variable "project" {
  description = "ID of the Google Cloud project."
  type        = string

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{4,28}[a-z0-9]$", var.project))
    error_message = "project = ${jsonencode(var.project)} is invalid: expected a project ID, such as my-project."
  }
}

variable "region" {
  description = "Region of the cluster and its bucket. Use the region of the genotype data."
  type        = string

  validation {
    condition     = can(regex("^[a-z]+-[a-z]+[0-9]+$", var.region))
    error_message = "region = ${jsonencode(var.region)} is invalid: expected a region, such as us-central1, not a zone."
  }
}

variable "network" {
  description = "Name or self link of the subnetwork's VPC network, in the same project."
  type        = string
}

variable "subnetwork" {
  description = "Name or self link of a subnetwork with Private Google Access, and Cloud NAT for apt and pip."
  type        = string
}

variable "wheel" {
  description = "Path of this package's wheel, from `pip wheel --no-deps .`."
  type        = string

  validation {
    condition     = can(regex("^hail_xpblup-[A-Za-z0-9_.+-]+\\.whl$", basename(var.wheel))) && try(fileexists(var.wheel), false)
    error_message = "wheel = ${jsonencode(var.wheel)} is invalid: expected the path of an existing hail_xpblup-*.whl, as built by `pip wheel --no-deps .`."
  }
}

variable "hail_version" {
  description = "Exact Hail version. Defaults to the latest that image_version supports. ../compatibility lists the supported pairs."
  type        = string
  default     = null
}

variable "read_buckets" {
  description = "Names of the buckets that the cluster may read."
  type        = set(string)
  default     = []

  validation {
    condition     = alltrue([for name in var.read_buckets : can(regex("^[a-z0-9][a-z0-9._-]+[a-z0-9]$", name))])
    error_message = "read_buckets = ${jsonencode(var.read_buckets)} is invalid: expected bucket names without a scheme, path or wildcard."
  }
}

variable "write_buckets" {
  description = "Names of the buckets that the cluster may read and write. Write results to one of these."
  type        = set(string)
  default     = []

  validation {
    condition     = alltrue([for name in var.write_buckets : can(regex("^[a-z0-9][a-z0-9._-]+[a-z0-9]$", name))])
    error_message = "write_buckets = ${jsonencode(var.write_buckets)} is invalid: expected bucket names without a scheme, path or wildcard."
  }
}

variable "worker_count" {
  description = "Number of workers."
  type        = number
  default     = 2

  validation {
    condition     = var.worker_count >= 2 && floor(var.worker_count) == var.worker_count
    error_message = "worker_count = ${jsonencode(var.worker_count)} is invalid: expected an integer >= 2."
  }
}

variable "driver_heap_fraction" {
  description = "Fraction of the master's memory for the driver's JVM heap. At least half must remain for Python, which runs REML."
  type        = number
  default     = 0.2

  validation {
    condition     = var.driver_heap_fraction >= 0.05 && var.driver_heap_fraction < 0.5
    error_message = "driver_heap_fraction = ${jsonencode(var.driver_heap_fraction)} is invalid: expected a value >= 0.05 and < 0.5."
  }
}

variable "disk_gb" {
  description = "Disk size of each node in GB. Spark writes its shuffle and spill files there."
  type        = number
  default     = 200

  validation {
    condition     = var.disk_gb >= 50 && floor(var.disk_gb) == var.disk_gb
    error_message = "disk_gb = ${jsonencode(var.disk_gb)} is invalid: expected an integer >= 50."
  }
}

variable "idle_minutes" {
  description = "Idle timeout in minutes, after which the cluster is deleted."
  type        = number
  default     = 30

  validation {
    condition     = var.idle_minutes >= 10 && var.idle_minutes <= 1440 && floor(var.idle_minutes) == var.idle_minutes
    error_message = "idle_minutes = ${jsonencode(var.idle_minutes)} is invalid: expected an integer from 10 to 1440."
  }
}

variable "scratch_days" {
  description = "Age in days at which files under tmp_dir, including temporary genotypes, are deleted. Must exceed the duration of the longest job."
  type        = number
  default     = 7

  validation {
    condition     = var.scratch_days >= 1 && floor(var.scratch_days) == var.scratch_days
    error_message = "scratch_days = ${jsonencode(var.scratch_days)} is invalid: expected an integer >= 1."
  }
}

variable "spark_properties" {
  description = "Spark properties that extend or override the defaults, such as { \"spark.task.maxFailures\" = \"8\" }."
  type        = map(string)
  default     = {}

  validation {
    condition     = alltrue([for key, value in var.spark_properties : can(regex("^spark\\.[A-Za-z0-9_.-]+$", key)) && can(regex("^[^\\r\\n]*$", value))])
    error_message = "spark_properties is invalid: each key must start with \"spark.\", and each value must be a single line."
  }

  validation {
    condition     = length(setintersection(keys(var.spark_properties), ["spark.driver.memory", "spark.driver.extraClassPath", "spark.executor.extraClassPath"])) == 0
    error_message = "spark_properties must not set spark.driver.memory (use driver_heap_fraction) or an extraClassPath (use spark.jars): the class paths contain the JARs of Hail and of the platform."
  }
}

variable "image_version" {
  description = "Exact Dataproc image version, such as 3.0.3-debian13. Defaults to an image that supports hail_version."
  type        = string
  default     = null
}

variable "master_type" {
  description = "Machine type of the master."
  type        = string
  default     = "n2-highmem-16"

  validation {
    condition     = can(regex("^(n1|n2|n2d|e2)-(standard|highmem)-(4|8|16|32|48|64|80|96)$", var.master_type))
    error_message = "master_type = ${jsonencode(var.master_type)} is invalid: expected a standard or highmem type of the n1, n2, n2d or e2 family, with 4 to 96 cores."
  }
}

variable "worker_type" {
  description = "Machine type of the workers."
  type        = string
  default     = "n2-highmem-8"

  validation {
    condition     = can(regex("^(n1|n2|n2d|e2)-(standard|highmem)-(4|8|16|32|48|64|80|96)$", var.worker_type))
    error_message = "worker_type = ${jsonencode(var.worker_type)} is invalid: expected a standard or highmem type of the n1, n2, n2d or e2 family, with 4 to 96 cores."
  }
}

variable "kms_key" {
  description = "Customer-managed Cloud KMS key for the disks and the cluster's bucket. The Compute Engine and Cloud Storage service agents need permission to use it."
  type        = string
  default     = null

  validation {
    condition     = var.kms_key == null || can(regex("^projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/]+$", var.kms_key))
    error_message = "kms_key = ${jsonencode(var.kms_key)} is invalid: expected projects/PROJECT/locations/REGION/keyRings/RING/cryptoKeys/KEY."
  }
}

variable "labels" {
  description = "Labels for the cluster and its bucket."
  type        = map(string)
  default     = {}
}
