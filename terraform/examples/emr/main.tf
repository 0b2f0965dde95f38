# A cluster in an existing private subnet.

variable "region" {
  type    = string
  default = "us-east-1"
}

variable "subnet_id" {
  description = "A private subnet with a NAT gateway and an S3 gateway endpoint."
  type        = string
}

variable "wheel" {
  description = "Path of the hail_xpblup wheel."
  type        = string
}

variable "bucket" {
  description = "Name of the bucket for the input data and the results."
  type        = string
}

variable "hail_version" {
  description = "Exact Hail version. If null, the module's default."
  type        = string
  default     = null
}

variable "create_vpc_endpoint" {
  description = "Set to false if the VPC already has an endpoint of the EMR service."
  type        = bool
  default     = true
}

provider "aws" {
  region = var.region
}

module "cluster" {
  source = "../../emr"

  subnet_id           = var.subnet_id
  wheel               = var.wheel
  write_buckets       = [var.bucket]
  hail_version        = var.hail_version
  create_vpc_endpoint = var.create_vpc_endpoint
}

output "cluster" {
  value = module.cluster.cluster
}

output "tmp_dir" {
  value = module.cluster.tmp_dir
}

output "logs" {
  value = module.cluster.logs
}
