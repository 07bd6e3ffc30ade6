"""`TPU`, `GCE`, `GCS` and `SecretManager`: blocking wrappers of the Fleet, with tpuz's names."""
