#!/usr/bin/env bash
# Builds goppi and its peers, measures them side by side, and writes docs/performance.md. Try --help.
# Needs Linux with Rust, Node.js 20, Python 3.11 and GNU time; `cluster` also needs Debian's PostgreSQL and `temporal`.
set -euo pipefail

# The widest workload holds thousands of connections, and not every peer raises this limit by itself.
ulimit -n "$(ulimit -Hn)"
exec node "$(dirname "$0")/run.mjs" "$@"
