#!/usr/bin/env bash
# Prints docs/api.md as it should be.
set -euo pipefail
cd "$(dirname "$0")/.."
awk -f man/reference.awk api/weft.h api/weft_memory.h api/weft_server.h core/public/weft_types.h api/ev/weft_ev.h
