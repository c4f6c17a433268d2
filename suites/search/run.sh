#!/usr/bin/env bash
# Measures tool search on MetaTool and fails below an nDCG@5 of 0.68. Needs Python 3.10, and downloads the embedding
# model. GOPPI names a release binary; without it, one is built.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

if [[ -z "${GOPPI:-}" ]]; then
    cargo build --quiet --locked --release --manifest-path "$here/../../Cargo.toml" -p goppi-cli
    GOPPI="${CARGO_TARGET_DIR:-$here/../../target}/release/goppi"
fi
python3 "$here/measure.py" "$GOPPI"
