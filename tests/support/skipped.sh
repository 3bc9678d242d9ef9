#!/usr/bin/env bash
# Reports a test that cannot run in this build.
echo "skipped: $*"
exit 77
