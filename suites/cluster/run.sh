#!/usr/bin/env bash
# Tests the store on PostgreSQL and the workers on Temporal. Needs a build with `--features cluster`, micromamba, and
# Debian's PostgreSQL, which it installs if it runs as root.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin 1800

install_cluster_services

# The tests of the binary, run on this one and with those that need the servers.
tests() {
    (cd "$root" && GOPPI_UNDER_TEST=$GOPPI cargo test --quiet --locked --workspace --features goppi-cli/cluster-suite \
        --test it -- "$@")
}

# The store's contract is all that the binary does: its other tests run again with every job's log on PostgreSQL.
on_postgres() {
    local port
    port=$(free_port)
    chmod 755 "$work"
    start postgres "$root/suites/cluster/postgres" "$work/postgres" "$port"
    await grep -q 'ready to accept connections' logs/postgres
    local left_out=(
        cluster::
        # These go by the lines or the bytes of the job file, which gains `store`.
        folders_that_hold_no_skill a_wrong_job_file_is_refused nothing_is_overwritten_and_a_wrong_list
        the_job_file_the_skill_and_dotenv a_rule_that_cannot_protect_its_write
        # These tamper with SQLite's file.
        audit::verify_names audit::verify_shows a_full_disk the_audit_page_masks
    )
    GOPPI_TEST_STORE="postgres://goppi:fictional@127.0.0.1:$port/postgres" tests "${left_out[@]/#/--skip=}"
}

step tests cluster::
step on_postgres
