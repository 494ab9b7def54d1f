package steps

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// yurthubPoolName shortens a long pool name, because yurthub selects a ConfigMap by the label value
// leader-hub-POOL, and never gets ready if that is invalid. A node without a pool gets "none", because yurthub
// requires a name.
func yurthubPoolName(pool string) string {
	const maxLength, hashLength = validation.LabelValueMaxLength - len("leader-hub-"), 8
	if len(pool) <= maxLength {
		return cmp.Or(pool, "none")
	}
	return fmt.Sprintf("%s-%s", pool[:maxLength-hashLength-1], host.Sum([]byte(pool))[:hashLength])
}
