#!/usr/bin/env bash
# Converts a model by a recipe, fails if it misses the recipe's budget, and keeps the evidence either way.
#
#   gate.sh RECIPE OUT_DIR [MPCONVERT OPTIONS...]
#
# OUT_DIR gets model.onnx, report.json, report.html and junit.xml. On a miss, the last good model.onnx stays.
# MPCONVERT names the command, if it is not on PATH.
set -uo pipefail
if [[ $# -lt 2 ]]; then
  echo "usage: $0 RECIPE OUT_DIR [MPCONVERT OPTIONS...]" >&2
  exit 2
fi
recipe=$1 out=$2
shift 2

mkdir -p "$out" || exit 3
# If this run can't finish, an earlier run's pass must not be published as its result.
rm -f "$out/report.json" "$out/report.html" "$out/junit.xml"

summary=$("${MPCONVERT:-mpconvert}" --config "$recipe" -o "$out/model.onnx" --on-miss keep \
  --report "$out/report.json" --html "$out/report.html" --junit "$out/junit.xml" "$@")
status=$?

echo "$summary"
if [[ -n ${GITHUB_STEP_SUMMARY:-} ]]; then
  # Indented, it is a code block that no name from the model can close.
  printf '\n    %s\n' "${summary//$'\n'/$'\n'    }" >>"$GITHUB_STEP_SUMMARY"
fi
case $status in
  0) ;;
  1) echo "gate: the budget is missed; see $out/report.html" >&2 ;;
  *) echo "gate: mpconvert did not finish (exit $status)" >&2 ;;
esac
exit $status
