resource "google_service_account" "nodes" {
  project      = var.project
  account_id   = local.unique_name
  display_name = "Nodes of the Dataproc cluster ${var.name}"
}

# The predefined roles/dataproc.worker can read and write every bucket in the project. This role
# has only the permissions with which a node leases tasks from Dataproc.
resource "google_project_iam_custom_role" "agent" {
  project = var.project
  role_id = replace(local.unique_name, "-", "_")
  title   = "Dataproc agent of ${var.name}"
  permissions = [
    "dataproc.agents.create",
    "dataproc.agents.delete",
    "dataproc.agents.get",
    "dataproc.agents.list",
    "dataproc.agents.update",
    "dataproc.tasks.lease",
    "dataproc.tasks.listInvalidatedLeases",
    "dataproc.tasks.reportStatus",
  ]
}

resource "google_project_iam_member" "agent" {
  project = var.project
  role    = google_project_iam_custom_role.agent.name
  member  = local.member
}

locals {
  member = "serviceAccount:${google_service_account.nodes.email}"

  # Bucket names cannot contain spaces, so the first key cannot collide with the others.
  buckets = merge(
    { "work bucket" = { name = google_storage_bucket.work.name, role = "roles/storage.objectAdmin" } },
    { for name in var.read_buckets : name => { name = name, role = "roles/storage.objectViewer" } },
    { for name in var.write_buckets : name => { name = name, role = "roles/storage.objectUser" } },
  )
}

resource "google_storage_bucket_iam_member" "objects" {
  for_each = local.buckets

  bucket = each.value.name
  role   = each.value.role
  member = local.member
}

# Hail queries a bucket's storage class before reading from it.
resource "google_storage_bucket_iam_member" "metadata" {
  for_each = local.buckets

  bucket = each.value.name
  role   = "roles/storage.legacyBucketReader"
  member = local.member
}
