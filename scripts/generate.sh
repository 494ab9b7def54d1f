#!/usr/bin/env bash
# Writes the deep-copy methods and the CRDs of the types in pkg/apis, and docs/commands.md.
set -euo pipefail
cd "$(dirname "$0")/.."

crds=templates/addon/crds
"$(scripts/tool.sh controller-gen)" paths=./pkg/apis/... object crd:generateEmbeddedObjectMeta=true "output:crd:dir=$crds"

# With Kubernetes' own descriptions of a pod, the CRD is too large for the annotation in which
# `kubectl apply` keeps a copy. Drop those, and keep the pod's schema.
crd=$crds/apps.yurtadm.io_uniteddaemonsets.yaml
awk '
  { depth = match($0, /[^ ]/) }
  dropping && (depth == 0 || depth > dropping) { next }
  { dropping = 0 }
  template && depth && depth <= template { template = 0 }
  template && depth > template + 2 && $1 == "description:" { dropping = depth; next }
  !template && $0 ~ /^ +template:$/ { template = depth }
  { print }
' "$crd" >"$crd.new"
mv "$crd.new" "$crd"

go test ./pkg/cmd/yurtadm -run TestTheCommandReferenceIsCurrent -update
