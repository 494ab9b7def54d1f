// Package conformance pins Kubernetes' own end-to-end suite, which scripts/pack-conformance.sh compiles.
package conformance

import _ "k8s.io/kubernetes/test/e2e" // Its test binary is the suite.
