#!/usr/bin/env bash
# Installs goppi outside the checkout, from the packages that `cargo package` makes and from a git URL, and gives each
# binary a first run. With LEAN=1 it installs debug builds without the embedded model, and calls a tool instead.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin 1800

# The dependencies are compiled already, in the workspace's build directory and with its profiles.
CARGO_BUILD_BUILD_DIR=$(cd "$root" && cargo metadata --no-deps --format-version 1 |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["build_directory"])')
export CARGO_BUILD_BUILD_DIR
mkdir .cargo
awk '/^\[/ { is_profile = /^\[profile\./ } is_profile' "$root/Cargo.toml" >.cargo/config.toml

options=(--quiet --locked --target-dir "$work/target")
if ((${LEAN:-0})); then
    options+=(--debug --no-default-features)
else
    options+=(--features cluster)
    # Optimizing these again would take minutes and show nothing. The model's own crate is left as it is.
    for crate in goppi goppi-cli goppi-core goppi-servers; do
        options+=(--config "profile.release.package.$crate.opt-level=0")
    done
fi

first_run() {
    if ((${LEAN:-0})); then
        "$1/bin/goppi" -C "$1/job" init orders
        expect 89000 "$1/bin/goppi" -C "$1/job" call get_order '{"order_id": "20260801-0012"}'
    else
        GOPPI="$1/bin/goppi" "$root/suites/first-run/run.sh"
    fi
}

from_packages() {
    local package folder
    # Not verified here: installing them compiles each one.
    (cd "$root" && CARGO_BUILD_BUILD_DIR="$work/target" cargo package --quiet --locked --allow-dirty --no-verify \
        --workspace --exclude goppi-testkit --target-dir "$work/target")
    mkdir -p packages/.cargo
    echo '[patch.crates-io]' >packages/.cargo/config.toml
    for package in target/package/*.crate; do
        tar -xzf "$package" -C packages
        folder=$(basename "$package" .crate)
        [[ $folder == goppi-cli-* ]] || echo "${folder%-*}.path = '$folder'" >>packages/.cargo/config.toml
    done
    # The package's lock file expects its siblings on crates.io. This points it at them, and keeps every other version.
    (cd packages/goppi-cli-* && cargo update --quiet --workspace && cargo install "${options[@]}" --path . --root "$work/packaged")
    first_run "$work/packaged"
}

from_git() {
    # The working tree as a commit, under a lasting name, so that cargo keeps one clone of it.
    local repository="$installs/install.git"
    rm -rf "$repository"
    git init --quiet --bare "$repository"
    local git=(git -C "$root" --git-dir "$repository" --work-tree "$root" -c user.name=suite -c user.email=suite@localhost)
    "${git[@]}" add --all
    "${git[@]}" commit --quiet --no-verify --no-gpg-sign --message 'The working tree'
    cargo install "${options[@]}" --git "file://$repository" goppi-cli --root "$work/cloned"
    first_run "$work/cloned"
}

step from_packages
step from_git
