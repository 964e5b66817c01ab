"""What an application calls: `pgwake.enqueue` and its variants, `pgwake.result` and `pgwake.migrate`."""
