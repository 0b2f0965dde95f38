module "compatibility" {
  source = "../compatibility"

  platform         = "dataproc"
  platform_version = var.image_version
  hail_version     = var.hail_version
}

# Bucket names are global, and the ID of a deleted role cannot be reused for weeks.
resource "terraform_data" "suffix" {}

locals {
  unique_name   = "${var.name}-${substr(terraform_data.suffix.id, 0, 8)}"
  bootstrap_url = "gs://${google_storage_bucket.work.name}/${local.bootstrap_prefix}"
}

resource "google_dataproc_cluster" "this" {
  project = var.project
  region  = var.region
  name    = var.name
  labels  = var.labels

  cluster_config {
    staging_bucket = google_storage_bucket.work.name
    temp_bucket    = google_storage_bucket.work.name

    gce_cluster_config {
      subnetwork       = var.subnetwork
      internal_ip_only = true

      service_account        = google_service_account.nodes.email
      service_account_scopes = ["cloud-platform"]

      shielded_instance_config {
        enable_secure_boot          = true
        enable_vtpm                 = true
        enable_integrity_monitoring = true
      }

      metadata = {
        block-project-ssh-keys = "true"
        enable-oslogin         = "true"
        hail-version           = module.compatibility.hail_version
        spark-version          = module.compatibility.spark_version
        hail-xpblup-files      = local.bootstrap_url
      }
    }

    master_config {
      num_instances = 1
      machine_type  = var.master_type

      disk_config {
        boot_disk_type    = "pd-balanced"
        boot_disk_size_gb = var.disk_gb
      }
    }

    worker_config {
      num_instances = var.worker_count
      machine_type  = var.worker_type

      disk_config {
        boot_disk_type    = "pd-balanced"
        boot_disk_size_gb = var.disk_gb
      }
    }

    software_config {
      image_version = module.compatibility.platform_version
      override_properties = merge(
        { for key, value in local.spark_properties : "spark:${key}" => value },
        # Logs can contain sample IDs, so they are kept in the cluster's bucket and on its disks.
        { "dataproc:dataproc.logging.stackdriver.enable" = "false" },
        # Like hailctl, set this property on 2.x images only.
        startswith(module.compatibility.platform_version, "2.") ? { "dataproc:dataproc.monitoring.stackdriver.enable" = "false" } : {},
      )
    }

    initialization_action {
      script      = "${local.bootstrap_url}/bootstrap-dataproc"
      timeout_sec = 1200
    }

    lifecycle_config {
      idle_delete_ttl = "${var.idle_minutes * 60}s"
    }

    endpoint_config {
      enable_http_port_access = false
    }

    dynamic "encryption_config" {
      for_each = var.kms_key[*]
      content {
        kms_key_name = encryption_config.value
      }
    }
  }

  depends_on = [
    google_compute_firewall.allow_internal,
    google_compute_firewall.deny_external,
    google_project_iam_member.agent,
    google_storage_bucket_iam_member.metadata,
    google_storage_bucket_iam_member.objects,
    google_storage_bucket_object.bootstrap,
  ]

  lifecycle {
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
