locals {
  bootstrap_files = merge(
    { (basename(var.wheel)) = var.wheel },
    {
      for name in ["bootstrap-emr", "install.py", "make-environment", "with-spark"] :
      name => "${path.module}/../../scripts/cluster/${name}"
    },
  )

  # Content-addressed, so that a changed wheel or script replaces the cluster.
  bootstrap_prefix = "bootstrap/${substr(sha256(join("", [for file in local.bootstrap_files : filesha256(file)])), 0, 16)}"
}

# Contains the bootstrap files, the job logs and Hail's tmp_dir. force_destroy ensures that
# `terraform destroy` deletes the temporary genotypes.
resource "aws_s3_bucket" "work" {
  bucket_prefix = "${var.name}-"
  force_destroy = true
  tags          = var.tags
}

resource "aws_s3_bucket_public_access_block" "work" {
  bucket = aws_s3_bucket.work.bucket

  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_server_side_encryption_configuration" "work" {
  bucket = aws_s3_bucket.work.bucket

  rule {
    apply_server_side_encryption_by_default {
      sse_algorithm = "AES256"
    }
  }
}

resource "aws_s3_bucket_policy" "work" {
  bucket = aws_s3_bucket_public_access_block.work.bucket
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Sid       = "RequireTls"
      Effect    = "Deny"
      Principal = "*"
      Action    = "s3:*"
      Resource  = [aws_s3_bucket.work.arn, "${aws_s3_bucket.work.arn}/*"]
      Condition = { Bool = { "aws:SecureTransport" = "false" } }
    }]
  })
}

resource "aws_s3_bucket_lifecycle_configuration" "work" {
  bucket = aws_s3_bucket.work.bucket

  rule {
    id     = "scratch"
    status = "Enabled"

    filter {
      prefix = "tmp/"
    }
    expiration {
      days = var.scratch_days
    }
    abort_incomplete_multipart_upload {
      days_after_initiation = var.scratch_days
    }
  }
}

resource "aws_s3_object" "bootstrap" {
  for_each = local.bootstrap_files

  bucket = aws_s3_bucket.work.bucket
  key    = "${local.bootstrap_prefix}/${each.key}"
  source = each.value
}

resource "aws_kms_key" "disks" {
  description             = "Disks of the EMR cluster ${var.name}"
  enable_key_rotation     = true
  deletion_window_in_days = 7
  tags                    = var.tags
}
