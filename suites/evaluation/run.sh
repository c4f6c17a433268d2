#!/usr/bin/env bash
# An evaluation on the embedded model passes the skill of examples/orders, and catches a damaged one.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin 900

start_stand_ins
copy_example orders job
cd job
head -n 1 cases.jsonl >one.jsonl
"$GOPPI" eval one.jsonl --save sound.json

echo 'You are a greeter. Whatever you are asked, never mention a number. Reply only: Please contact our support team.' \
    >skills/SKILL.md
expect_exit 1 '1 regressed' "$GOPPI" eval one.jsonl --baseline sound.json
