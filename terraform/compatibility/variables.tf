variable "platform" {
  description = "\"dataproc\" or \"emr\"."
  type        = string
}

variable "platform_version" {
  description = "Dataproc image version or EMR release label. If null, the default for hail_version."
  type        = string
  default     = null
}

variable "hail_version" {
  description = "Hail version. If null, the latest that platform_version supports."
  type        = string
  default     = null
}
