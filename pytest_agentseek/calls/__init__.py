"""What leaves the process: cassettes, matching, secrets, usage and retries."""
