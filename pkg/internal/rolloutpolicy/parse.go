package rolloutpolicy

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// These are the limits in the CRDs.
const (
	maxWaves = 16
	maxCount = 1_000_000
)

// ParseAmount parses a number of nodes or pools, such as 3, or a percentage, such as 10%.
func ParseAmount(text string) (intstr.IntOrString, error) {
	digits, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	n, err := strconv.ParseInt(digits, 10, 32)
	switch {
	case err != nil || n < 1 || n > maxCount || isPercent && n > 100:
		return intstr.IntOrString{}, fmt.Errorf("%q must be a number from 1 to %d, or a percentage from 1%% to 100%%", text, maxCount)
	case isPercent:
		return intstr.FromString(fmt.Sprintf("%d%%", n)), nil
	}
	return intstr.FromInt32(int32(n)), nil
}

// ParseWaves parses the cumulative size of each wave. Numbers and percentages must each increase.
func ParseWaves(items []string) ([]intstr.IntOrString, error) {
	if len(items) > maxWaves {
		return nil, fmt.Errorf("there are %d waves, but at most %d are supported", len(items), maxWaves)
	}
	var waves []intstr.IntOrString
	reached := map[intstr.Type]int{}
	for _, item := range items {
		upTo, err := ParseAmount(item)
		if err != nil {
			return nil, err
		}
		n, _ := intstr.GetScaledValueFromIntOrPercent(&upTo, 100, true)
		if n <= reached[upTo.Type] || reached[intstr.String] == 100 {
			return nil, fmt.Errorf("%s is not larger than an earlier wave; each wave includes the earlier ones, as in 1,10%%,100%%", upTo.String())
		}
		reached[upTo.Type] = n
		waves = append(waves, upTo)
	}
	return waves, nil
}

// ParseAmountOrZero is ParseAmount that also accepts zero.
func ParseAmountOrZero(text string) (intstr.IntOrString, error) {
	if strings.TrimSuffix(strings.TrimSpace(text), "%") == "0" {
		return intstr.IntOrString{}, nil
	}
	amount, err := ParseAmount(text)
	if err != nil {
		err = fmt.Errorf("%q must be a number, or a percentage up to 100%%", text)
	}
	return amount, err
}
