mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
  mock_data "aws_subnet" {
    defaults = { map_public_ip_on_launch = false }
  }
  mock_data "aws_vpc" {
    defaults = { cidr_block = "10.0.0.0/16", enable_dns_support = true, enable_dns_hostnames = true }
  }
  mock_data "aws_region" {
    defaults = { region = "eu-west-2" }
  }
  mock_resource "aws_s3_bucket" {
    defaults = { bucket = "work", arn = "arn:aws:s3:::work" }
  }
}

run "apply_outputs_tmp_dir" {
  variables {
    subnet_id = "subnet-0123456789abcdef0"
    wheel     = "../../testdata/hail_xpblup-0-py3-none-any.whl"
    bucket    = "cohort"
  }
  assert {
    condition     = startswith(output.tmp_dir, "s3://")
    error_message = "tmp_dir must be a bucket URL."
  }
}
