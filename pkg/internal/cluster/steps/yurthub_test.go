package steps

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestEveryPoolNameGivesYurthubAValidLabel(t *testing.T) {
	const labelValuePrefix = "leader-hub-" // yurthub puts it before the pool's name.
	names := map[string]bool{}
	for length := range 64 {
		pool := strings.Repeat("a", length)
		name := yurthubPoolName(pool)
		require.Empty(t, validation.IsValidLabelValue(labelValuePrefix+name), pool)
		require.Equal(t, length >= 1 && len(labelValuePrefix)+length <= validation.LabelValueMaxLength, name == pool, pool)
		names[name] = true
	}
	require.Len(t, names, 64)
}
