#!/usr/bin/env bash
# Runs shellcheck on every shell script in the repository.
set -euo pipefail
cd "$(dirname "$0")/.."

programs=() fragments=()
while IFS= read -r -d '' file; do
  if [[ $(head -c 2 "$file") == '#!' ]]; then
    programs+=("$file")
  elif [[ ${file%/*} != ./pkg/internal/wipe ]]; then
    fragments+=("$file")
  fi
done < <(find . \( -path ./.git -o -path ./bin -o -path ./dist \) -prune -o -type f \( -name '*.sh' -o -path './.ci/*' \) -print0)

status=0
shellcheck "${programs[@]}" || status=1
# Hosts run these with sh.
shellcheck --shell=sh "${fragments[@]}" || status=1
# These share variables, and wipe.go concatenates them before they run.
{
  echo '. pkg/internal/wipe/paths.sh'
  for file in pkg/internal/wipe/*.sh; do [[ $file == */paths.sh ]] || echo ". $file"; done
} | shellcheck --shell=sh --external-sources --check-sourced - || status=1
exit $status
