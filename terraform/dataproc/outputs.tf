output "cluster" {
  description = "The value of submit-dataproc's --cluster."
  value       = google_dataproc_cluster.this.name
}

output "tmp_dir" {
  description = "Private directory shared by all nodes, for xp.init(tmp_dir=...) or --tmp-dir."
  value       = "gs://${google_storage_bucket.work.name}/tmp"
}

output "service_account" {
  description = "Service account of the nodes, for granting access to buckets that you do not administer."
  value       = google_service_account.nodes.email
}
