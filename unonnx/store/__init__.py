"""What the API and the workers share: settings, the job table and blob storage."""
