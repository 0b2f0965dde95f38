output "cluster" {
  description = "The value of submit-emr's --cluster."
  value       = aws_emr_cluster.this.id
}

output "tmp_dir" {
  description = "Private directory shared by all nodes, for xp.init(tmp_dir=...), --tmp-dir and --staging."
  value       = "s3://${aws_s3_bucket.work.bucket}/tmp"
}

output "logs" {
  description = "Directory to which EMR copies the cluster's logs and each job's output."
  value       = aws_emr_cluster.this.log_uri
}

output "node_role_arn" {
  description = "IAM role of the nodes, for granting access to buckets in other accounts."
  value       = aws_iam_role.nodes.arn
}
