package rolloutpolicy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestWavesMustIncrease(t *testing.T) {
	waves, err := ParseWaves(strings.Split("1, 10%,20,100%", ","))
	require.NoError(t, err)
	require.Equal(t, []intstr.IntOrString{intstr.FromInt32(1), intstr.FromString("10%"), intstr.FromInt32(20), intstr.FromString("100%")}, waves)
	for _, bad := range []string{"0", "-1", "101%", "1,", "x", "2,2", "50%,10%", "100%,5", "1.5"} {
		_, err := ParseWaves(strings.Split(bad, ","))
		require.Error(t, err, bad)
	}
}
