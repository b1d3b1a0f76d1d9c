"""Whole jobs: runs, sweeps, reports and audits."""
