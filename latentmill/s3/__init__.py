"""S3, through boto3: requests that are retried, reads that stay on one version, and stamps by the page."""
