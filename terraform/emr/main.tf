module "compatibility" {
  source = "../compatibility"

  platform         = "emr"
  platform_version = var.release_label
  hail_version     = var.hail_version
}

locals {
  is_emr_7 = startswith(module.compatibility.platform_version, "emr-7.")

  # AmazonEMRServicePolicy_v2 applies only to resources with this tag.
  managed_tags  = merge(var.tags, { for-use-with-amazon-emr-managed-policies = "true" })
  bootstrap_url = "s3://${aws_s3_bucket.work.bucket}/${local.bootstrap_prefix}"
}

# S3 objects use their bucket's default encryption. A key specified here would also encrypt
# the results, and `terraform destroy` would then make them unreadable.
resource "aws_emr_security_configuration" "this" {
  name_prefix = "${var.name}-"
  configuration = jsonencode({
    EncryptionConfiguration = {
      EnableAtRestEncryption    = true
      EnableInTransitEncryption = false
      AtRestEncryptionConfiguration = {
        LocalDiskEncryptionConfiguration = {
          EnableEbsEncryption       = true
          EncryptionKeyProviderType = "AwsKms"
          AwsKmsKey                 = aws_kms_key.disks.arn
        }
      }
    }
    InstanceMetadataServiceConfiguration = {
      MinimumInstanceMetadataServiceVersion = 2
      HttpPutResponseHopLimit               = 1
    }
  })
}

resource "aws_emr_cluster" "this" {
  name             = var.name
  release_label    = module.compatibility.platform_version
  os_release_label = var.os_release_label
  tags             = local.managed_tags

  # EMR 8 has no Hadoop application: its Spark application includes YARN and HDFS.
  applications = local.is_emr_7 ? ["Hadoop", "Spark"] : ["Spark"]

  service_role           = aws_iam_role.service.arn
  security_configuration = aws_emr_security_configuration.this.name
  log_uri                = "s3://${aws_s3_bucket.work.bucket}/logs/"

  ebs_root_volume_size              = 30
  keep_job_flow_alive_when_no_steps = true
  termination_protection            = false

  auto_termination_policy {
    idle_timeout = var.idle_minutes * 60
  }

  ec2_attributes {
    subnet_id                         = data.aws_subnet.this.id
    instance_profile                  = aws_iam_instance_profile.nodes.arn
    emr_managed_master_security_group = aws_security_group.this["master"].id
    emr_managed_slave_security_group  = aws_security_group.this["workers"].id
    service_access_security_group     = aws_security_group.this["service"].id
  }

  master_instance_group {
    instance_type = var.master_type

    ebs_config {
      type = "gp3"
      size = var.disk_gb
    }
  }

  core_instance_group {
    instance_type  = var.worker_type
    instance_count = var.worker_count

    ebs_config {
      type = "gp3"
      size = var.disk_gb
    }
  }

  bootstrap_action {
    name = "Install Hail and hail-xpblup"
    path = "${local.bootstrap_url}/bootstrap-emr"
    args = [local.bootstrap_url, module.compatibility.hail_version, module.compatibility.python_version]
  }

  configurations_json = jsonencode([{
    Classification = "spark-defaults"
    Properties     = { for key, value in local.spark_properties : key => tostring(value) }
  }])

  depends_on = [
    aws_iam_role_policy.nodes,
    aws_iam_role_policy.service,
    aws_iam_role_policy_attachment.service,
    aws_s3_bucket_policy.work,
    aws_s3_object.bootstrap,
    aws_vpc_endpoint.emr_service,
    aws_vpc_security_group_egress_rule.nodes,
    aws_vpc_security_group_egress_rule.service_to_nodes,
    aws_vpc_security_group_ingress_rule.service,
  ]

  lifecycle {
    # Jobs are steps, and submitting one must not replace the cluster.
    ignore_changes = [step]

    precondition {
      condition     = module.compatibility.is_compatible
      error_message = module.compatibility.error_message
    }
    precondition {
      condition     = local.driver_python_mib >= local.master.memory_mib / 2
      error_message = "master_type = \"${var.master_type}\" with driver_heap_fraction = ${var.driver_heap_fraction} leaves Python ${local.driver_python_mib} MiB, less than half of the master's memory. Use a larger master_type or a smaller driver_heap_fraction."
    }
  }
}
