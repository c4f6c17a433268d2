#!/usr/bin/env bash
# Runs examples/weather with a real model behind Ollama: on each wire format, and as an `ollama:` model.
# Each takes one city; with ALL_CITIES=1, all five. Needs python3, micromamba, and 9 GB of disk.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin $((${ALL_CITIES:-0} ? 3000 : 900))

conda_install ollama 'ollama=0.24.0=cpu*'
start_stand_ins
port=$(free_port)
export OLLAMA_HOST="127.0.0.1:$port"
ollama=(env HOME="$work" OLLAMA_NO_CLOUD=1 OLLAMA_MODELS="$installs/ollama-models" "$installs/ollama/bin/ollama")
start ollama "${ollama[@]}" serve
await listens "$port"

import_model() {
    local snapshot file files=(model.safetensors {,generation_,tokenizer_}config.json tokenizer.json special_tokens_map.json)
    pip_install hub huggingface_hub==2.9.0
    snapshot=$("$installs/hub/bin/hf" download --quiet HuggingFaceTB/SmolLM2-1.7B-Instruct "${files[@]}")
    mkdir smollm2
    # Ollama refuses a symbolic link that leads out of the folder.
    for file in "${files[@]}"; do
        ln -L "$snapshot/$file" smollm2/ 2>/dev/null || cp -L "$snapshot/$file" smollm2/
    done
    cp "$root/suites/ollama/Modelfile" .
    "${ollama[@]}" create "$model" --quantize q8_0 --file Modelfile >logs/import 2>&1
}

# The name changes with the Modelfile, so that an old import is never used.
model="smollm2-$(cksum <"$root/suites/ollama/Modelfile" | cut -d' ' -f1)"
"${ollama[@]}" show "$model" >/dev/null 2>&1 || import_model

export OPENAI_BASE_URL="http://$OLLAMA_HOST/v1" OPENAI_API_KEY=unused
export ANTHROPIC_BASE_URL="http://$OLLAMA_HOST" ANTHROPIC_API_KEY=unused
declare -A city_of=([openai]=Tokyo [openai-chat]="New York" [anthropic]=London [ollama]=Paris)

for provider in openai openai-chat anthropic ollama; do
    copy_example weather "$provider"
    # This model is too weak in Korean for the example's own skill and prompt.
    cp "$root/suites/ollama/SKILL.md" "$provider/skills/SKILL.md"
    sed -i 's/^prompt .*/prompt = "What is the exact temperature in {{ item }} now?"/' "$provider/goppi.toml"
    # Ollama answers one request at a time, and the wait for it would count against an item's timeout.
    sed -i 's/^\[limits\]/&\nconcurrency = 1/' "$provider/goppi.toml"
    cities=("${city_of[$provider]}")
    ((${ALL_CITIES:-0} == 0)) || cities=("${!temperatures[@]}")
    "$GOPPI" run "$provider" --model "$provider:$model" "${cities[@]/#/--only=}"
    tail -v "$provider"/reports/*
    for city in "${cities[@]}"; do
        exact=${temperatures[$city]}
        expect "\"$city\": \"completed\"" cat "$provider/plan.json"
        expect "\"temperature_c\": $exact" "$GOPPI" -C "$provider" show --json "$city"
        # This model rounds now and then, up or down.
        expect "" grep -wE "${exact%.*}|$((${exact%.*} + 1))" "$provider/reports/$city.md"
    done
done
