#!/usr/bin/env bash
# The benchmark still runs, and goppi gets its workloads right. No speed is asserted.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin 300

"$root/bench/run.sh" short long --peers goppi --repeats 1 --scale 0.05 --json >results.json
"$root/bench/run.sh" crash --peers goppi --scale 0.5 --json >>results.json
python3 - <<'PYTHON'
import json

results = {name: each["rows"]["goppi"] for line in open("results.json") for name, each in json.loads(line).items()}
for name in ["short", "long"]:
    assert results[name]["right"] == results[name]["items"], results[name]
crash = results["crash"]
assert crash["right"] + crash["in_doubt"] == crash["items"] and crash["repeated_writes"] == 0, crash
PYTHON
