mock_provider "google" {
  mock_resource "google_service_account" {
    defaults = { email = "nodes@my-project.iam.gserviceaccount.com" }
  }
  mock_resource "google_project_iam_custom_role" {
    defaults = { name = "projects/my-project/roles/agent" }
  }
}

variables {
  project       = "my-project"
  region        = "us-central1"
  network       = "net"
  subnetwork    = "subnet"
  wheel         = "../testdata/hail_xpblup-0-py3-none-any.whl"
  read_buckets  = ["cohort", "results"]
  write_buckets = ["results"]
}

run "safe_defaults" {
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].gce_cluster_config[0].internal_ip_only
    error_message = "The nodes must have private addresses only."
  }
  assert {
    condition     = alltrue(values(google_dataproc_cluster.this.cluster_config[0].gce_cluster_config[0].shielded_instance_config[0]))
    error_message = "All Shielded VM options must be enabled."
  }
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].gce_cluster_config[0].metadata["block-project-ssh-keys"] == "true"
    error_message = "Project-wide SSH keys must be blocked."
  }
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].lifecycle_config[0].idle_delete_ttl == "1800s"
    error_message = "The idle timeout must be 1800 seconds."
  }
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].software_config[0].image_version == "3.0.3-debian13"
    error_message = "The image must be pinned."
  }
  assert {
    condition     = !google_dataproc_cluster.this.cluster_config[0].endpoint_config[0].enable_http_port_access && google_dataproc_cluster.this.cluster_config[0].software_config[0].optional_components == null
    error_message = "There must be no notebook or web gateway."
  }
  assert {
    condition     = google_storage_bucket.work.public_access_prevention == "enforced" && google_storage_bucket.work.uniform_bucket_level_access
    error_message = "The cluster's bucket must be private."
  }
  assert {
    condition     = one(google_storage_bucket.work.lifecycle_rule[0].condition).age == 7 && output.tmp_dir == "gs://${google_storage_bucket.work.name}/tmp"
    error_message = "tmp_dir must be in the cluster's bucket, and expire after 7 days."
  }
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].staging_bucket == google_storage_bucket.work.name && google_dataproc_cluster.this.cluster_config[0].temp_bucket == google_storage_bucket.work.name
    error_message = "Dataproc must not use the buckets that a project's clusters share."
  }
}

run "firewall_restricts_query_port_to_nodes" {
  assert {
    condition     = google_compute_firewall.allow_internal.source_ranges == null && google_compute_firewall.allow_internal.source_tags == null && google_compute_firewall.allow_internal.source_service_accounts == toset([google_service_account.nodes.email])
    error_message = "The only allowed source must be the nodes' service account."
  }
  assert {
    condition     = toset(flatten([for rule in google_compute_firewall.deny_external : rule.source_ranges])) == toset(["0.0.0.0/0", "::/0"])
    error_message = "The deny rules must cover all IPv4 and IPv6 sources."
  }
  assert {
    condition     = alltrue([for rule in google_compute_firewall.deny_external : rule.target_service_accounts == toset([google_service_account.nodes.email]) && one(rule.deny).protocol == "tcp" && one(rule.deny).ports == tolist(["1-21", "23-65535"])])
    error_message = "The deny rules must cover every TCP port of the nodes except 22."
  }
  assert {
    condition     = alltrue([for rule in google_compute_firewall.deny_external : google_compute_firewall.allow_internal.priority < rule.priority && rule.priority <= 2])
    error_message = "The deny rules must have a priority of at most 2, and allow_internal must take precedence."
  }
}

run "iam_is_limited_to_listed_buckets" {
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].gce_cluster_config[0].service_account == google_service_account.nodes.email
    error_message = "The nodes must use the dedicated service account."
  }
  assert {
    condition     = google_project_iam_member.agent.role == google_project_iam_custom_role.agent.name && alltrue([for permission in google_project_iam_custom_role.agent.permissions : can(regex("^dataproc\\.(agents|tasks)\\.", permission))])
    error_message = "The project-wide role must contain only Dataproc agent permissions."
  }
  assert {
    condition = { for grant in google_storage_bucket_iam_member.objects : grant.bucket => grant.role } == {
      cohort                            = "roles/storage.objectViewer"
      results                           = "roles/storage.objectUser"
      (google_storage_bucket.work.name) = "roles/storage.objectAdmin"
    }
    error_message = "Bucket permissions must match read_buckets and write_buckets exactly."
  }
}

run "bootstrap_installs_hail_and_wheel" {
  assert {
    condition     = contains([for object in google_storage_bucket_object.bootstrap : "gs://${object.bucket}/${object.name}"], google_dataproc_cluster.this.cluster_config[0].initialization_action[0].script)
    error_message = "The initialization action must be among the uploaded files."
  }
  assert {
    condition     = contains([for object in google_storage_bucket_object.bootstrap : "gs://${object.bucket}/${object.name}"], "${google_dataproc_cluster.this.cluster_config[0].gce_cluster_config[0].metadata["hail-xpblup-files"]}/${basename(var.wheel)}")
    error_message = "The wheel must be under the prefix that the nodes download."
  }
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].software_config[0].override_properties["spark:spark.driver.extraClassPath"] == "/opt/hail-xpblup/hail-all-spark.jar"
    error_message = "Hail's JAR must be on the driver's class path."
  }
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].software_config[0].override_properties["spark:spark.driver.memory"] == "26214m" && google_dataproc_cluster.this.cluster_config[0].software_config[0].override_properties["spark:spark.executor.instances"] == "4"
    error_message = "Expected a driver heap of 20% of 128 GiB, and two executors per worker."
  }
}

run "defaults_to_hail_0_2_140" {
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].gce_cluster_config[0].metadata["hail-version"] == "0.2.140" && google_dataproc_cluster.this.cluster_config[0].gce_cluster_config[0].metadata["spark-version"] == "4.1"
    error_message = "The bootstrap metadata must specify Hail 0.2.140 and Spark 4.1."
  }
  assert {
    condition     = { for key, value in google_dataproc_cluster.this.cluster_config[0].software_config[0].override_properties : key => value if startswith(key, "dataproc:") } == { "dataproc:dataproc.logging.stackdriver.enable" = "false" }
    error_message = "Image 3.0 must disable Cloud Logging, and omit the monitoring property."
  }
}

run "hail_0_2_134_uses_image_2_3" {
  command = plan
  variables {
    hail_version = "0.2.134"
  }
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].software_config[0].image_version == "2.3.37-debian12" && google_dataproc_cluster.this.cluster_config[0].gce_cluster_config[0].metadata["hail-version"] == "0.2.134" && google_dataproc_cluster.this.cluster_config[0].gce_cluster_config[0].metadata["spark-version"] == "3.5"
    error_message = "Expected Hail 0.2.134 and Spark 3.5 on image 2.3.37-debian12."
  }
  assert {
    condition     = alltrue([for service in ["logging", "monitoring"] : google_dataproc_cluster.this.cluster_config[0].software_config[0].override_properties["dataproc:dataproc.${service}.stackdriver.enable"] == "false"])
    error_message = "Image 2.3 must disable Cloud Logging and Cloud Monitoring."
  }
}

run "rejects_incompatible_versions" {
  command = plan
  variables {
    hail_version  = "0.2.140"
    image_version = "2.3.37-debian12"
  }
  expect_failures = [google_dataproc_cluster.this]
}

run "applies_optional_variables" {
  variables {
    kms_key          = "projects/p/locations/us-central1/keyRings/r/cryptoKeys/k"
    master_type      = "n1-highmem-8"
    spark_properties = { "spark.executor.instances" = "3" }
  }
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].encryption_config[0].kms_key_name == var.kms_key && google_storage_bucket.work.encryption[0].default_kms_key_name == var.kms_key
    error_message = "The key must encrypt both the disks and the bucket."
  }
  assert {
    condition     = google_dataproc_cluster.this.cluster_config[0].software_config[0].override_properties["spark:spark.driver.memory"] == "10649m" && google_dataproc_cluster.this.cluster_config[0].software_config[0].override_properties["spark:spark.executor.instances"] == "3"
    error_message = "The driver heap must scale to 52 GiB, and spark_properties must override the defaults."
  }
}

run "rejects_insufficient_python_memory" {
  command = plan
  variables {
    driver_heap_fraction = 0.45
  }
  expect_failures = [google_dataproc_cluster.this]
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
    project              = "My Project"
    region               = "us-central1-a"
    master_type          = "n2-highcpu-16"
    worker_type          = "t2a-standard-8"
    kms_key              = "key"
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
    var.project,
    var.region,
    var.master_type,
    var.worker_type,
    var.kms_key,
  ]
}
