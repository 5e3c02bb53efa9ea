"""What the API and the workers share: the job table and blob storage."""
