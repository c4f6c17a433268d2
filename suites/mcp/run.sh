#!/usr/bin/env bash
# goppi as a client of the official npm and Python servers, and its servers under the official Python client.
# Needs python3 and npm.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin 600

here="$root/suites/mcp"
npm_install mcp-npm @modelcontextprotocol/server-{everything,filesystem}@2026.8.31
for version in 1 2; do
    pip_install "mcp$version" --requirement "$here/requirements$version.txt"
done
start_stand_ins
export OPENAI_API_KEY=fictional-provider-key PYTHONDONTWRITEBYTECODE=1

# On stdio only: its HTTP transports cannot be kept to loopback.
everything() {
    local server=(-- mcp-server-everything stdio)
    expect 'get-sum(a: number, b: number)' "$GOPPI" tools "${server[@]}"
    expect '고삐' "$GOPPI" call echo '{"message": "고삐"}' "${server[@]}"
    expect_exit 1 'do not fit' "$GOPPI" call get-sum '{"a": "one"}' "${server[@]}"
    expect 'image/png' "$GOPPI" call get-tiny-image --json "${server[@]}"
    expect '"humidity"' "$GOPPI" call get-structured-content '{"location": "Chicago"}' --json "${server[@]}"
    expect 'demo://' "$GOPPI" call get-resource-links '{"count": 2}' "${server[@]}"
    expect 'completed' "$GOPPI" call trigger-long-running-operation '{"duration": 0.2, "steps": 2}' "${server[@]}"
    "$GOPPI" call get-env --env GIVEN=yes "${server[@]}" >variables
    expect '"GIVEN": "yes"' cat variables
    ! grep OPENAI variables || fail "a child was given the provider's variables"
    [[ ! -e .goppi ]] || fail "a command with no job left .goppi behind"
}

# From a client's server list to a write that waits for a person and is then made.
filesystem() {
    mkdir -p files/data
    echo '안녕' >files/data/hello.txt
    echo '{"mcpServers": {"files": {"command": "mcp-server-filesystem", "args": ["./data"]}}}' >files/.mcp.json
    local goppi=("$GOPPI" -C files) write="{\"path\": \"$work/files/data/new.txt\", \"content\": \"written\"}"
    expect 'reads and' "${goppi[@]}" init --from files/.mcp.json
    expect '[tools.write.write_file]' cat files/goppi.toml
    expect '안녕' "${goppi[@]}" call read_text_file "{\"path\": \"$work/files/data/hello.txt\"}"
    expect_exit 1 'ENOENT' "${goppi[@]}" call read_text_file "{\"path\": \"$work/files/data/none.txt\"}"
    expect_exit 3 'waits' "${goppi[@]}" call write_file "$write"
    [[ ! -e files/data/new.txt ]] || fail "a write was made before it was approved"
    "${goppi[@]}" approve --all
    "${goppi[@]}" run
    expect written cat files/data/new.txt
}

# use_python_server ARGUMENT...: the arguments name the server to `goppi tools` and `goppi call`.
use_python_server() {
    expect 'total(lines: array, note?)' "$GOPPI" tools "$@"
    expect '합계: 2500원' "$GOPPI" call total '{"lines": [{"price": 1000, "count": 2}, {"price": 500}], "note": "합계"}' "$@"
    expect_exit 1 '/lines/0' "$GOPPI" call total '{"lines": [{"count": 2}]}' "$@"
    expect_exit 1 'explode' "$GOPPI" call explode "$@"
}

python_servers() {
    local server=("$installs/mcp$1/bin/python" "$here/server$1.py") port transport
    local -A paths=([streamable-http]=mcp [sse]=sse)
    use_python_server -- "${server[@]}" stdio
    for transport in streamable-http sse; do
        port=$(free_port)
        start "python$1-$transport" "${server[@]}" "$transport" "$port"
        await listens "$port"
        use_python_server --url "http://127.0.0.1:$port/${paths[$transport]}"
    done

    copy_example weather "weather$1"
    # shellcheck disable=SC2016
    sed -i 's|^builtin .*|url = "${MCP_SERVER_URL}"|' "weather$1/goppi.toml"
    expect MCP_SERVER_URL grep "^url" "weather$1/goppi.toml"
    MCP_SERVER_URL="http://127.0.0.1:$port/sse" "$GOPPI" run "weather$1"
    expect_weather "weather$1" "${!temperatures[@]}"
}

python_clients() {
    local name version
    echo 'model = "openai:scripted"' >goppi.toml
    for name in weather orders notes travel agent; do
        serve "$name"
        for version in 1 2; do
            "$installs/mcp$version/bin/python" "$here/client$version.py" "$name"
            "$installs/mcp$version/bin/python" "$here/client$version.py" "$name" "$url"
        done
    done
}

step everything
step filesystem
step python_servers 1
step python_servers 2
step python_clients
