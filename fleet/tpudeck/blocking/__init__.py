"""`TPU`, `GCE`, `GCS` and `SecretManager`: a blocking face on the Fleet, with tpuz's names."""
