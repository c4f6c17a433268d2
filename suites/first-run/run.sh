#!/usr/bin/env bash
# The first run of a new user: no key, an empty folder, and the embedded model, which it downloads if it is not cached.
# It runs one item; with ALL_ITEMS=1, all three.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin 900

start_stand_ins
declare -A amounts=([20260801-0012]=89000 [20260728-0007]=132000 [20260802-0019]=74500)

mkdir job
cd job
"$GOPPI" init orders
if ((${ALL_ITEMS:-0})); then
    orders=("${!amounts[@]}")
    "$GOPPI" run
else
    orders=(20260801-0012)
    "$GOPPI" run --only "${orders[0]}"
fi

tail -v reports/*
for order in "${orders[@]}"; do
    expect "${amounts[$order]}" sed 's/,//g' "reports/$order.md"
done
