# A cluster in a dedicated VPC network.

variable "project" {
  type = string
}

variable "region" {
  type    = string
  default = "us-central1"
}

variable "wheel" {
  description = "Path of the hail_xpblup wheel."
  type        = string
}

variable "bucket" {
  description = "Name of the bucket for the input data and the results."
  type        = string
}

variable "hail_version" {
  description = "Exact Hail version. If null, the module's default."
  type        = string
  default     = null
}

provider "google" {
  project = var.project
  region  = var.region
}

module "cluster" {
  source = "../../dataproc"

  project       = var.project
  region        = var.region
  network       = google_compute_network.this.self_link
  subnetwork    = google_compute_subnetwork.this.self_link
  wheel         = var.wheel
  write_buckets = [var.bucket]
  hail_version  = var.hail_version

  depends_on = [google_compute_router_nat.this]
}

output "cluster" {
  value = module.cluster.cluster
}

output "tmp_dir" {
  value = module.cluster.tmp_dir
}

resource "google_compute_network" "this" {
  name                    = "xpblup"
  auto_create_subnetworks = false
}

resource "google_compute_subnetwork" "this" {
  name                     = "xpblup"
  network                  = google_compute_network.this.id
  ip_cidr_range            = "10.0.0.0/20"
  private_ip_google_access = true
}

resource "google_compute_router" "this" {
  name    = "xpblup"
  network = google_compute_network.this.id
}

# Internet egress for apt and pip.
resource "google_compute_router_nat" "this" {
  name                               = "xpblup"
  router                             = google_compute_router.this.name
  nat_ip_allocate_option             = "AUTO_ONLY"
  source_subnetwork_ip_ranges_to_nat = "ALL_SUBNETWORKS_ALL_IP_RANGES"
}
