"""JobSets on GKE clusters, reached through the user's kubeconfig."""
