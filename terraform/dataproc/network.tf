# YARN and Hail's query server accept unauthenticated requests. After hl.init() the query server
# listens on an ephemeral port on every interface, and a default network allows all internal
# traffic. These rules restrict every TCP port except SSH to the cluster's nodes. A lower priority
# value takes precedence, so they override the network's existing allow rules.

resource "google_compute_firewall" "allow_internal" {
  project = var.project
  name    = "${local.unique_name}-allow-internal"
  network = var.network

  priority                = 1
  source_service_accounts = [google_service_account.nodes.email]
  target_service_accounts = [google_service_account.nodes.email]

  allow {
    protocol = "all"
  }
}

# One rule cannot contain both IPv4 and IPv6 ranges.
resource "google_compute_firewall" "deny_external" {
  for_each = { ipv4 = "0.0.0.0/0", ipv6 = "::/0" }

  project = var.project
  name    = "${local.unique_name}-deny-${each.key}"
  network = var.network

  priority                = 2
  source_ranges           = [each.value]
  target_service_accounts = [google_service_account.nodes.email]

  deny {
    protocol = "tcp"
    ports    = ["1-21", "23-65535"]
  }
}
