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

variables {
  subnet_id     = "subnet-0123456789abcdef0"
  wheel         = "../testdata/hail_xpblup-0-py3-none-any.whl"
  read_buckets  = ["cohort"]
  write_buckets = ["results"]
}

run "safe_defaults" {
  assert {
    condition     = aws_emr_cluster.this.ec2_attributes[0].subnet_id == var.subnet_id && aws_emr_cluster.this.ec2_attributes[0].service_access_security_group == aws_security_group.this["service"].id
    error_message = "The cluster must use subnet_id and the service access group."
  }
  assert {
    condition     = aws_emr_cluster.this.ec2_attributes[0].key_name == null
    error_message = "There must be no SSH key."
  }
  assert {
    condition     = [aws_emr_cluster.this.ec2_attributes[0].emr_managed_master_security_group, aws_emr_cluster.this.ec2_attributes[0].emr_managed_slave_security_group] == [aws_security_group.this["master"].id, aws_security_group.this["workers"].id]
    error_message = "The nodes must use the dedicated security groups."
  }
  assert {
    condition     = alltrue([for rule in aws_vpc_security_group_ingress_rule.service : rule.security_group_id == aws_security_group.this["service"].id]) && alltrue([for group in aws_security_group.this : length(group.ingress) == 0])
    error_message = "The node groups must have no ingress rule, so that only the nodes can connect to Hail's query port."
  }
  assert {
    condition     = aws_emr_cluster.this.security_configuration == aws_emr_security_configuration.this.name
    error_message = "The cluster must use the security configuration."
  }
  assert {
    condition     = jsondecode(aws_emr_security_configuration.this.configuration).InstanceMetadataServiceConfiguration.MinimumInstanceMetadataServiceVersion == 2
    error_message = "The nodes must require IMDSv2."
  }
  assert {
    condition = jsondecode(aws_emr_security_configuration.this.configuration).EncryptionConfiguration.EnableAtRestEncryption && jsondecode(aws_emr_security_configuration.this.configuration).EncryptionConfiguration.AtRestEncryptionConfiguration == {
      LocalDiskEncryptionConfiguration = { EnableEbsEncryption = true, EncryptionKeyProviderType = "AwsKms", AwsKmsKey = aws_kms_key.disks.arn }
    }
    error_message = "The module's KMS key must encrypt the disks only."
  }
  assert {
    condition     = one(aws_s3_bucket_server_side_encryption_configuration.work.rule).apply_server_side_encryption_by_default[0].sse_algorithm == "AES256"
    error_message = "The cluster's bucket must be encrypted."
  }
  assert {
    condition     = alltrue([for key in ["block_public_acls", "block_public_policy", "ignore_public_acls", "restrict_public_buckets"] : aws_s3_bucket_public_access_block.work[key]])
    error_message = "The cluster's bucket must be private."
  }
  assert {
    condition     = aws_s3_bucket_lifecycle_configuration.work.rule[0].expiration[0].days == 7 && output.tmp_dir == "s3://work/tmp"
    error_message = "tmp_dir must be in the cluster's bucket, and expire after 7 days."
  }
  assert {
    condition     = aws_emr_cluster.this.auto_termination_policy[0].idle_timeout == 1800 && !aws_emr_cluster.this.termination_protection
    error_message = "The idle timeout must be 1800 seconds."
  }
  assert {
    condition     = aws_emr_cluster.this.release_label == "emr-spark-8.1.0"
    error_message = "The release must be pinned."
  }
}

run "iam_is_limited_to_listed_buckets" {
  assert {
    condition     = aws_emr_cluster.this.ec2_attributes[0].instance_profile == aws_iam_instance_profile.nodes.arn && aws_iam_instance_profile.nodes.role == aws_iam_role.nodes.name
    error_message = "The nodes must use the dedicated instance role."
  }
  assert {
    condition = { for statement in jsondecode(aws_iam_role_policy.nodes.policy).Statement : statement.Sid => statement.Resource } == {
      List  = ["arn:aws:s3:::work", "arn:aws:s3:::results", "arn:aws:s3:::cohort"]
      Read  = ["arn:aws:s3:::work/*", "arn:aws:s3:::results/*", "arn:aws:s3:::cohort/*"]
      Write = ["arn:aws:s3:::work/*", "arn:aws:s3:::results/*"]
      Keys  = [aws_kms_key.disks.arn]
    }
    error_message = "Bucket permissions must match read_buckets and write_buckets exactly."
  }
  assert {
    condition     = alltrue(flatten([for statement in jsondecode(aws_iam_role_policy.nodes.policy).Statement : [for action in statement.Action : can(regex("^s3:(Get|List)[A-Za-z]+$", action))] if contains(["List", "Read"], statement.Sid)]))
    error_message = "read_buckets must not be writable."
  }
  assert {
    condition     = !strcontains(aws_iam_role_policy.service.policy, "s3:")
    error_message = "The service role must have no S3 permissions."
  }
}

run "bootstrap_installs_hail_and_wheel" {
  assert {
    condition     = contains([for object in aws_s3_object.bootstrap : "s3://${object.bucket}/${object.key}"], aws_emr_cluster.this.bootstrap_action[0].path)
    error_message = "The bootstrap action must be among the uploaded files."
  }
  assert {
    condition     = contains([for object in aws_s3_object.bootstrap : "s3://${object.bucket}/${object.key}"], "${aws_emr_cluster.this.bootstrap_action[0].args[0]}/${basename(var.wheel)}")
    error_message = "The wheel must be under the prefix that the nodes download."
  }
  assert {
    condition     = !strcontains(aws_emr_cluster.this.configurations_json, "extraClassPath") && !strcontains(aws_emr_cluster.this.configurations_json, "HAIL_CLOUD")
    error_message = "EMR's class paths and S3 connector must not be overridden."
  }
  assert {
    condition     = jsondecode(aws_emr_cluster.this.configurations_json)[0].Properties["spark.driver.memory"] == "26214m" && jsondecode(aws_emr_cluster.this.configurations_json)[0].Properties["spark.executor.instances"] == "4"
    error_message = "Expected a driver heap of 20% of 128 GiB, and two executors per worker."
  }
}

run "defaults_to_hail_0_2_140" {
  assert {
    condition     = slice(aws_emr_cluster.this.bootstrap_action[0].args, 1, 3) == tolist(["0.2.140", "3.12"]) && toset(aws_emr_cluster.this.applications) == toset(["Spark"])
    error_message = "Expected Hail 0.2.140, Python 3.12 and only the Spark application."
  }
  assert {
    condition     = aws_vpc_endpoint.emr_service[0].service_name == "aws.api.eu-west-2.emr-service-cell01" && aws_vpc_endpoint.emr_service[0].private_dns_enabled && aws_vpc_endpoint.emr_service[0].security_group_ids == toset([aws_security_group.this["service"].id])
    error_message = "EMR 8 needs the regional VPC endpoint, with private DNS and the service access group."
  }
  assert {
    condition     = aws_vpc_security_group_ingress_rule.service["vpc"].cidr_ipv4 == "10.0.0.0/16" && alltrue([for rule in aws_vpc_security_group_ingress_rule.service : rule.from_port == 443 && rule.to_port == 443]) && length(aws_vpc_security_group_egress_rule.service_to_nodes) == 0
    error_message = "The service access group must allow port 443 from the VPC, and no EMR 7 port."
  }
}

run "hail_0_2_134_uses_emr_7" {
  variables {
    hail_version = "0.2.134"
  }
  assert {
    condition     = aws_emr_cluster.this.release_label == "emr-7.9.0" && slice(aws_emr_cluster.this.bootstrap_action[0].args, 1, 3) == tolist(["0.2.134", "3.11"]) && toset(aws_emr_cluster.this.applications) == toset(["Hadoop", "Spark"])
    error_message = "Expected Hail 0.2.134, Python 3.11, Hadoop and Spark on emr-7.9.0."
  }
  assert {
    condition     = length(aws_vpc_endpoint.emr_service) == 0 && { for source, rule in aws_vpc_security_group_ingress_rule.service : source => rule.from_port } == { master = 9443 } && [for rule in aws_vpc_security_group_egress_rule.service_to_nodes : rule.from_port] == [8443, 8443]
    error_message = "EMR 7 needs ports 9443 and 8443, and no VPC endpoint."
  }
}

run "rejects_incompatible_versions" {
  command = plan
  variables {
    release_label = "emr-spark-8.0.0"
  }
  expect_failures = [aws_emr_cluster.this]
}

run "rejects_vpc_without_dns_hostnames" {
  command = plan
  override_data {
    target = data.aws_vpc.this
    values = { cidr_block = "10.0.0.0/16", enable_dns_support = true, enable_dns_hostnames = false }
  }
  expect_failures = [data.aws_vpc.this]
}

run "applies_optional_variables" {
  variables {
    bucket_key_arns     = ["arn:aws:kms:us-east-1:123456789012:key/1234abcd"]
    worker_type         = "m5.xlarge"
    create_vpc_endpoint = false
    spark_properties    = { "spark.task.maxFailures" = "8" }
  }
  assert {
    condition     = contains(one([for statement in jsondecode(aws_iam_role_policy.nodes.policy).Statement : statement.Resource if statement.Sid == "Keys"]), one(var.bucket_key_arns))
    error_message = "The nodes must be able to use bucket_key_arns."
  }
  assert {
    condition     = length(aws_vpc_endpoint.emr_service) == 0
    error_message = "create_vpc_endpoint = false must create no endpoint."
  }
  assert {
    condition     = jsondecode(aws_emr_cluster.this.configurations_json)[0].Properties["spark.executor.instances"] == "2" && jsondecode(aws_emr_cluster.this.configurations_json)[0].Properties["spark.executor.memory"] == "4259m" && jsondecode(aws_emr_cluster.this.configurations_json)[0].Properties["spark.task.maxFailures"] == "8"
    error_message = "The executors must scale to worker_type, and spark_properties must be applied."
  }
}

run "rejects_public_subnet" {
  command = plan
  variables {
    subnet_id = "subnet-0fedcba9876543210"
  }
  override_data {
    target = data.aws_subnet.this
    values = { map_public_ip_on_launch = true }
  }
  expect_failures = [data.aws_subnet.this]
}

run "rejects_insufficient_python_memory" {
  command = plan
  variables {
    master_type = "m5.xlarge"
  }
  expect_failures = [aws_emr_cluster.this]
}

run "rejects_class_path_override" {
  command = plan
  variables {
    spark_properties = { "spark.executor.extraClassPath" = "/my.jar" }
  }
  expect_failures = [var.spark_properties]
}

run "rejects_invalid_variables" {
  command = plan
  variables {
    name                 = "a; reboot"
    wheel                = "../testdata/hail_xpblup-1-py3-none-any.whl"
    read_buckets         = ["*"]
    write_buckets        = ["results/prefix"]
    worker_count         = 2.5
    driver_heap_fraction = 0.9
    disk_gb              = 10
    idle_minutes         = 0
    scratch_days         = 0
    spark_properties     = { "spark.app.name" = "a\nspark.driver.memory 1g" }
    subnet_id            = "vpc-0123"
    master_type          = "c6i.4xlarge"
    worker_type          = "r6g.2xlarge"
    bucket_key_arns      = ["*"]
  }
  expect_failures = [
    var.name,
    var.wheel,
    var.read_buckets,
    var.write_buckets,
    var.worker_count,
    var.driver_heap_fraction,
    var.disk_gb,
    var.idle_minutes,
    var.scratch_days,
    var.spark_properties,
    var.subnet_id,
    var.master_type,
    var.worker_type,
    var.bucket_key_arns,
  ]
}
