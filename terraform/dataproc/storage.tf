locals {
  bootstrap_files = merge(
    { (basename(var.wheel)) = var.wheel },
    {
      for name in ["bootstrap-dataproc", "install.py", "make-environment", "with-spark"] :
      name => "${path.module}/../../scripts/cluster/${name}"
    },
  )

  # Content-addressed, so that a changed wheel or script replaces the cluster.
  bootstrap_prefix = "bootstrap/${substr(sha256(join("", [for file in local.bootstrap_files : filesha256(file)])), 0, 16)}"
}

# Contains the bootstrap files, the job logs and Hail's tmp_dir. force_destroy ensures that
# `terraform destroy` deletes the temporary genotypes.
resource "google_storage_bucket" "work" {
  project  = var.project
  name     = local.unique_name
  location = var.region
  labels   = var.labels

  force_destroy               = true
  public_access_prevention    = "enforced"
  uniform_bucket_level_access = true

  soft_delete_policy {
    retention_duration_seconds = 0
  }

  lifecycle_rule {
    condition {
      age            = var.scratch_days
      matches_prefix = ["tmp/"]
    }
    action {
      type = "Delete"
    }
  }

  dynamic "encryption" {
    for_each = var.kms_key[*]
    content {
      default_kms_key_name = encryption.value
    }
  }
}

resource "google_storage_bucket_object" "bootstrap" {
  for_each = local.bootstrap_files

  bucket = google_storage_bucket.work.name
  name   = "${local.bootstrap_prefix}/${each.key}"
  source = each.value
}
