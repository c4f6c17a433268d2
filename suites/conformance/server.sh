#!/usr/bin/env bash
# Runs every scenario of the official MCP conformance suite against goppi's servers. Needs npm.
# A scenario may fail only if server-exceptions.yml lists it, and then it must: a stale entry fails the run too.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin 600

# The suite needs Node 22, which is installed beside it.
npm_install conformance-server node@22.24.0 @modelcontextprotocol/conformance@0.2.0-alpha.12
start_stand_ins
export OPENAI_API_KEY=fictional-provider-key
echo 'model = "openai:scripted"' >goppi.toml

for name in weather orders notes travel agent; do
    serve "$name"
    cp "$root/suites/conformance/server-exceptions.yml" exceptions.yml
    [[ $name == travel ]] || printf '  - %s\n' resources-list sep-2164-resource-not-found \
        caching:sep-2549-resources{,-templates}-list-caching-hints >>exceptions.yml
    for revision in 2025-11-25 2026-07-28; do
        if ! conformance server --url "$url" --suite all --spec-version "$revision" \
            --expected-failures exceptions.yml >output 2>&1; then
            sed -n '/SUMMARY/,$p' output
            fail "$name on $revision"
        fi
        echo "$name on $revision: $(grep -c '^✓' output) scenarios pass, and the others are listed exceptions"
    done
done
