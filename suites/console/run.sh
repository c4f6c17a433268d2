#!/usr/bin/env bash
# The console in a real Chromium, and the types of its script. Installing Debian's Chromium takes root.
# shellcheck source=suites/lib.sh
source "$(dirname "$0")/../lib.sh"
begin 900

if ! command -v chromium >/dev/null; then
    apt-get update --quiet=2
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --yes --no-install-recommends chromium fonts-nanum >/dev/null
fi
pip_install console --requirement "$root/suites/console/requirements.txt"
npm_install typescript typescript@5.9.3

tsc --noEmit --strict --allowJs --checkJs --target es2022 --lib es2022,dom,dom.iterable --moduleDetection force \
    "$root/crates/goppi-cli/src/console/assets/console.js"
"$installs/console/bin/python" -B "$root/suites/console/in_browser.py"
