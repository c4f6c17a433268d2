#!/usr/bin/env bash
# Runs the official MCP conformance suite against goppi's client. Needs cargo and npm.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The suite needs Node 22, which is installed beside it.
tools="$PWD/target/suites/conformance-client"
npm install --silent --no-audit --no-fund --prefix "$tools" node@22 @modelcontextprotocol/conformance@0.2.0-alpha.12
export PATH="$tools/node_modules/.bin:$PATH"

[[ -n ${GOPPI_EXAMPLES:-} ]] || cargo build --quiet --locked -p goppi --no-default-features --example conformance_client
cp "${GOPPI_EXAMPLES:-target/debug/examples}/conformance_client" "$tools/driver"

cd "$tools"
for revision in 2025-11-25 2026-07-28; do
    conformance client --command ./driver --requirements "$revision" --output-dir "results/$revision"
done
