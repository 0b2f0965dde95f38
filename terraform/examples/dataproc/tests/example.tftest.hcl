mock_provider "google" {
  mock_resource "google_service_account" {
    defaults = { email = "nodes@my-project.iam.gserviceaccount.com" }
  }
  mock_resource "google_project_iam_custom_role" {
    defaults = { name = "projects/my-project/roles/agent" }
  }
}

run "apply_outputs_tmp_dir" {
  variables {
    project = "my-project"
    wheel   = "../../testdata/hail_xpblup-0-py3-none-any.whl"
    bucket  = "cohort"
  }
  assert {
    condition     = startswith(output.tmp_dir, "gs://")
    error_message = "tmp_dir must be a bucket URL."
  }
}
