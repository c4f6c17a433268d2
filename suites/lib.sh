# shellcheck shell=bash
# What the suites share. A suite sources this file and then calls `begin`.
#
#   GOPPI           the binary under test; the default is the release build
#   GOPPI_EXAMPLES  a folder with goppi-testkit's examples; the default is to build them

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
installs="$root/target/suites"
started=()

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# step COMMAND...: runs it, and says how long it took.
step() {
    local began=$SECONDS
    echo "--- $*"
    "$@"
    echo "--- $*: $((SECONDS - began)) s"
}

# begin SECONDS: runs the calling script again under that time limit, in a scratch folder, $work.
begin() {
    if [[ ${SUITE_UNDER_LIMIT:-} != "$0" ]]; then
        # `timeout` signals its whole process group, which the terminal's Ctrl-C does not reach by itself.
        SUITE_UNDER_LIMIT=$0 timeout --verbose --kill-after 20 "$1" "$0" &
        trap 'kill $!; wait $!' INT TERM
        wait $!
        exit
    fi
    GOPPI=$(realpath -m "${GOPPI:-$root/target/release/goppi}")
    export GOPPI
    work=$(mktemp -d)
    trap clean_up EXIT
    trap 'exit 143' TERM
    mkdir -p "$installs" "$work/logs"
    cd "$work"
    unset OPENAI_API_KEY OPENAI_MODEL ANTHROPIC_API_KEY OPEN_METEO_API_KEY GOPPI_TOKEN
    export NO_PROXY="127.0.0.1,localhost${NO_PROXY:+,$NO_PROXY}"
}

clean_up() {
    local status=$?
    set +e
    ((${#started[@]} == 0)) || kill "${started[@]}" 2>/dev/null
    wait
    ((status == 0)) || tail -v -n 15 "$work"/logs/* >&2 2>/dev/null
    rm -rf "$work"
}

# start NAME COMMAND...: runs a server until the suite ends, with its output in $work/logs/NAME.
start() {
    : >"$work/logs/$1"
    "${@:2}" >>"$work/logs/$1" 2>&1 </dev/null &
    started+=($!)
}

# await COMMAND...: tries the command until it succeeds, for as long as the server started last lives.
await() {
    until "$@" 2>/dev/null; do
        kill -0 "${started[-1]}" 2>/dev/null || fail "a server ended before it was ready"
        sleep 0.1
    done
}

free_port() {
    python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

listens() {
    (: <"/dev/tcp/127.0.0.1/$1")
}

# serve NAME: starts one of goppi's servers on HTTP, and sets $url.
serve() {
    start "$1" "$GOPPI" serve "$1" --http 0
    await grep -q 'http://.*/mcp' "$work/logs/$1"
    # shellcheck disable=SC2034
    url=$(grep -om1 'http://.*/mcp' "$work/logs/$1")
}

# Points every weather and provider address at a stand-in on loopback. It sets no key.
start_stand_ins() {
    local line
    if [[ -z ${GOPPI_EXAMPLES:-} ]]; then
        (cd "$root" && cargo build --quiet --locked -p goppi-testkit --example stand_ins)
    fi
    start stand-ins "${GOPPI_EXAMPLES:-$root/target/debug/examples}/stand_ins"
    await grep -q OLLAMA_HOST "$work/logs/stand-ins"
    while read -r line; do export "${line?}"; done <"$work/logs/stand-ins"
}

# pip_install NAME PACKAGE...: puts the packages in a virtual environment, $installs/NAME.
pip_install() {
    [[ -x $installs/$1/bin/pip ]] || python3 -m venv "$installs/$1"
    "$installs/$1/bin/pip" install --quiet "${@:2}"
}

# npm_install NAME PACKAGE...: puts the packages' programs on the PATH.
npm_install() {
    npm install --silent --no-audit --no-fund --save-exact --prefix "$installs/$1" "${@:2}"
    export PATH="$installs/$1/node_modules/.bin:$PATH"
}

# conda_install NAME PACKAGE...: puts the packages' programs in $installs/NAME/bin.
conda_install() {
    local action=create
    [[ ! -d $installs/$1/conda-meta ]] || action=install
    micromamba "$action" --quiet --yes --prefix "$installs/$1" --override-channels --channel conda-forge "${@:2}"
}

# Debian's PostgreSQL, and Temporal's `temporal` on the PATH.
install_cluster_services() {
    if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
        apt-get update --quiet=2
        DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --no-install-recommends postgresql
    fi
    conda_install temporal temporalio-cli=1.7.0
    export PATH="$PATH:$installs/temporal/bin"
}

# expect TEXT COMMAND...: the command succeeds, and prints the text.
expect() {
    expect_exit 0 "$@"
}

# expect_exit CODE TEXT COMMAND...
expect_exit() {
    local output status=0
    output=$("${@:3}" 2>&1) || status=$?
    [[ $status == "$1" && $output == *"$2"* ]] || fail "${*:3}: wanted exit $1 and '$2', got exit $status and: $output"
}

# The fictional temperatures that the Open-Meteo stand-in gives for the cities of examples/weather.
declare -A temperatures=([서울특별시]=21.5 [Tokyo]=28.4 ["New York"]=17.2 [London]=11.6 [Paris]=14.3)

# expect_weather JOB CITY...: each city is completed, and its report quotes its temperature.
expect_weather() {
    local city
    for city in "${@:2}"; do
        expect "\"$city\": \"completed\"" cat "$1/plan.json"
        expect "${temperatures[$city]}" cat "$1/reports/$city.md"
    done
}

# copy_example NAME DIR: a copy of an example without what running it may have left.
copy_example() {
    cp -r "$root/examples/$1" "$2"
    rm -rf "$2/.goppi" "$2/reports" "$2/.env"
    [[ ! -f $2/plan.json ]] || sed -i -E 's/: "(completed|failed)"/: "pending"/' "$2/plan.json"
}
