# This module has no providers, so there is nothing to mock.

run "dataproc_defaults" {
  command = plan
  variables {
    platform = "dataproc"
  }
  assert {
    condition     = output.is_compatible && [output.hail_version, output.platform_version, output.python_version] == ["0.2.140", "3.0.3-debian13", "3.12"]
    error_message = "Resolved Hail ${output.hail_version} on ${output.platform_version} with Python ${output.python_version}."
  }
}

run "dataproc_image_defaults_from_hail_version" {
  command = plan
  variables {
    platform     = "dataproc"
    hail_version = "0.2.134"
  }
  assert {
    condition     = output.is_compatible && [output.hail_version, output.platform_version, output.python_version] == ["0.2.134", "2.3.37-debian12", "3.11"]
    error_message = "Resolved Hail ${output.hail_version} on ${output.platform_version} with Python ${output.python_version}."
  }
}

run "dataproc_hail_defaults_from_image_version" {
  command = plan
  variables {
    platform         = "dataproc"
    platform_version = "2.3.32-debian12"
  }
  assert {
    condition     = output.is_compatible && [output.hail_version, output.platform_version, output.python_version] == ["0.2.139", "2.3.32-debian12", "3.11"]
    error_message = "Resolved Hail ${output.hail_version} on ${output.platform_version} with Python ${output.python_version}."
  }
}

run "dataproc_accepts_image_2_2_and_post_release" {
  command = plan
  variables {
    platform         = "dataproc"
    hail_version     = "0.2.135.post1"
    platform_version = "2.2.87-debian12"
  }
  assert {
    condition     = output.is_compatible
    error_message = "Expected is_compatible to be true."
  }
}

run "dataproc_rejects_spark_4_hail_on_image_2_3" {
  command = plan
  variables {
    platform         = "dataproc"
    hail_version     = "0.2.140"
    platform_version = "2.3.37-debian12"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "dataproc_rejects_spark_3_hail_on_image_3_0" {
  command = plan
  variables {
    platform         = "dataproc"
    hail_version     = "0.2.139"
    platform_version = "3.0.3-debian13"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "dataproc_rejects_disallowed_image_2_3" {
  command = plan
  variables {
    platform         = "dataproc"
    hail_version     = "0.2.139"
    platform_version = "2.3.31-debian12"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "dataproc_rejects_withdrawn_image_2_2" {
  command = plan
  variables {
    platform         = "dataproc"
    platform_version = "2.2.86-debian12"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "dataproc_rejects_unpinned_image" {
  command = plan
  variables {
    platform         = "dataproc"
    platform_version = "3.0-debian13"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "dataproc_rejects_non_debian_image" {
  command = plan
  variables {
    platform         = "dataproc"
    platform_version = "3.0.3-rocky9"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "emr_defaults" {
  command = plan
  variables {
    platform = "emr"
  }
  assert {
    condition     = output.is_compatible && [output.hail_version, output.platform_version, output.python_version] == ["0.2.140", "emr-spark-8.1.0", "3.12"]
    error_message = "Resolved Hail ${output.hail_version} on ${output.platform_version} with Python ${output.python_version}."
  }
}

run "emr_release_defaults_from_hail_version" {
  command = plan
  variables {
    platform     = "emr"
    hail_version = "0.2.139"
  }
  assert {
    condition     = output.is_compatible && [output.hail_version, output.platform_version, output.python_version] == ["0.2.139", "emr-7.9.0", "3.11"]
    error_message = "Resolved Hail ${output.hail_version} on ${output.platform_version} with Python ${output.python_version}."
  }
}

run "emr_hail_defaults_from_release_label" {
  command = plan
  variables {
    platform         = "emr"
    platform_version = "emr-7.12.0"
  }
  assert {
    condition     = output.is_compatible && [output.hail_version, output.platform_version, output.python_version] == ["0.2.139", "emr-7.12.0", "3.11"]
    error_message = "Resolved Hail ${output.hail_version} on ${output.platform_version} with Python ${output.python_version}."
  }
}

run "emr_rejects_spark_4_hail_on_release_7" {
  command = plan
  variables {
    platform         = "emr"
    hail_version     = "0.2.140"
    platform_version = "emr-7.9.0"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "emr_rejects_spark_3_hail_on_release_8" {
  command = plan
  variables {
    platform         = "emr"
    hail_version     = "0.2.139"
    platform_version = "emr-spark-8.1.0"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "emr_rejects_release_8_0" {
  command = plan
  variables {
    platform         = "emr"
    hail_version     = "0.2.140"
    platform_version = "emr-spark-8.0.0"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "emr_rejects_release_6" {
  command = plan
  variables {
    platform         = "emr"
    platform_version = "emr-6.15.0"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "rejects_hail_below_minimum" {
  command = plan
  variables {
    platform         = "dataproc"
    hail_version     = "0.2.133"
    platform_version = "2.3.37-debian12"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "rejects_hail_above_maximum" {
  command = plan
  variables {
    platform     = "dataproc"
    hail_version = "0.2.141"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "rejects_malformed_hail_version" {
  command = plan
  variables {
    platform     = "emr"
    hail_version = "0.2.140 pyspark"
  }
  assert {
    condition     = !output.is_compatible
    error_message = "Expected is_compatible to be false."
  }
}

run "error_message_lists_supported_pairs" {
  command = plan
  variables {
    platform         = "emr"
    platform_version = "emr-spark-8.0.0"
  }
  assert {
    condition = alltrue([for expected in [
      "hail_version = \"0.2.140\" with release_label = \"emr-spark-8.0.0\" is not supported",
      "hail_version 0.2.134 to 0.2.139 with release_label emr-7.N.N",
      "hail_version 0.2.140 with release_label emr-spark-8.1.N",
    ] : strcontains(output.error_message, expected)])
    error_message = "Unexpected error_message: ${output.error_message}"
  }
}
