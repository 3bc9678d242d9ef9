#!/usr/bin/env bash
# kv_cache, in the folder $1, loses its first worker and ends with a whole cache.
# shellcheck source=tests/examples/common.sh
source "$(dirname "$0")/common.sh"

[[ $(kv_cache 2>&1) == 'no layer 3: the peer died or was cut off
2 workers filled 8 layers of 200 pages' ]]
