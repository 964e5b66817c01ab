"""What a runner does beside its jobs: alert checks, login trials, the ping, and /metrics and /healthz."""
