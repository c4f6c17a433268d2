#!/usr/bin/env bash
# An evaluation on the embedded model passes a sound skill, and catches one whose policy was damaged.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin 900

start_stand_ins
mkdir job
cd job
echo 'skill = "SKILL.md"' >goppi.toml
echo 'You answer questions for a fictional shop. The shop accepts returns for 14 days after delivery.' >SKILL.md
echo '{"item": "For how many days after delivery does the shop accept returns?", "answer": {"contains": "14"}}' >cases.jsonl
"$GOPPI" eval cases.jsonl --save sound.json

sed -i 's/14 days/90 days/' SKILL.md
expect_exit 1 '1 regressed' "$GOPPI" eval cases.jsonl --baseline sound.json
