data "aws_subnet" "this" {
  id = var.subnet_id

  lifecycle {
    postcondition {
      condition     = !self.map_public_ip_on_launch
      error_message = "subnet_id = \"${var.subnet_id}\" assigns public IP addresses (map_public_ip_on_launch). Use a private subnet."
    }
  }
}

data "aws_vpc" "this" {
  id = data.aws_subnet.this.vpc_id

  lifecycle {
    postcondition {
      condition     = local.is_emr_7 || (self.enable_dns_support && self.enable_dns_hostnames)
      error_message = "The VPC of subnet_id = \"${var.subnet_id}\" needs enable_dns_support and enable_dns_hostnames: EMR 8 resolves its VPC endpoint by private DNS."
    }
  }
}

data "aws_region" "this" {}

# Dedicated groups, because EMR's default groups are shared by all clusters in the VPC, and YARN and
# Hail's query server accept unauthenticated requests. EMR adds the rules between the nodes; this
# module adds no ingress rule to the "master" or "workers" group.
resource "aws_security_group" "this" {
  for_each = toset(["master", "workers", "service"])

  name_prefix            = "${var.name}-${each.key}-"
  description            = "EMR cluster ${var.name}: ${each.key}"
  vpc_id                 = data.aws_subnet.this.vpc_id
  revoke_rules_on_delete = true
  tags                   = local.managed_tags
}

# EMR requires these rules but does not add them. On EMR 8 the "service" group is attached to the
# VPC endpoint, not to a node. The group rules cover a subnet in a secondary CIDR block of the VPC.
resource "aws_vpc_security_group_ingress_rule" "service" {
  for_each = local.is_emr_7 ? { master = 9443 } : { master = 443, workers = 443, vpc = 443 }

  security_group_id            = aws_security_group.this["service"].id
  referenced_security_group_id = each.key == "vpc" ? null : aws_security_group.this[each.key].id
  cidr_ipv4                    = each.key == "vpc" ? data.aws_vpc.this.cidr_block : null
  ip_protocol                  = "tcp"
  from_port                    = each.value
  to_port                      = each.value
}

# EMR 8 nodes connect to the EMR service through this endpoint. Creating it here keeps
# ec2:CreateVpcEndpoint out of the service role, and lets `terraform destroy` delete it.
resource "aws_vpc_endpoint" "emr_service" {
  count = !local.is_emr_7 && var.create_vpc_endpoint ? 1 : 0

  vpc_id              = data.aws_vpc.this.id
  service_name        = "aws.api.${data.aws_region.this.region}.emr-service-cell01"
  vpc_endpoint_type   = "Interface"
  subnet_ids          = [data.aws_subnet.this.id]
  security_group_ids  = [aws_security_group.this["service"].id]
  private_dns_enabled = true
  tags                = local.managed_tags
}

resource "aws_vpc_security_group_egress_rule" "service_to_nodes" {
  for_each = toset(local.is_emr_7 ? ["master", "workers"] : [])

  security_group_id            = aws_security_group.this["service"].id
  referenced_security_group_id = aws_security_group.this[each.key].id
  ip_protocol                  = "tcp"
  from_port                    = 8443
  to_port                      = 8443
}

resource "aws_vpc_security_group_egress_rule" "nodes" {
  for_each = toset(["master", "workers"])

  security_group_id = aws_security_group.this[each.key].id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "-1"
}
