package yurtadm

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// poolWaveFlags are the flags that describe a PoolRollout.
type poolWaveFlags struct {
	waves, maxFailed string
	soak             time.Duration
	rollBack         bool
}

func (f *poolWaveFlags) bind(flags *pflag.FlagSet, soakUsage string) {
	flags.Var(nonEmptyFlag{&f.waves}, "pool-waves", "update pools in waves: the total number of updated pools at the end of each, such as `1,10%,100%`")
	flags.DurationVar(&f.soak, "soak", 0, soakUsage)
	flags.Var(nonEmptyFlag{&f.maxFailed}, "max-failed-pools", "with --pool-waves, how many pools may fail before the rollout stops: a `count` or a percentage (default 0)")
	flags.BoolVar(&f.rollBack, "rollback-on-failure", false, "with --pool-waves, roll back every updated pool if the rollout stops")
}

// parse returns nil without --pool-waves.
func (f *poolWaveFlags) parse(cmd *cobra.Command) (*apps.PoolRolloutSpec, error) {
	switch {
	case f.soak < 0:
		return nil, fmt.Errorf("--soak %s is negative", f.soak)
	case f.waves == "" && (f.maxFailed != "" || cmd.Flags().Changed("rollback-on-failure")):
		return nil, errors.New("--max-failed-pools and --rollback-on-failure apply to waves of pools\nadd --pool-waves")
	case f.waves == "":
		return nil, nil
	}
	waves, err := daemons.ParseWaves(strings.Split(f.waves, ","))
	if err != nil {
		return nil, fmt.Errorf("--pool-waves: %w", err)
	}
	spec := &apps.PoolRolloutSpec{
		Waves: lists.Map(waves, func(upTo intstr.IntOrString) apps.PoolWave { return apps.PoolWave{UpTo: upTo} }),
		Soak:  metav1.Duration{Duration: f.soak.Round(time.Millisecond)},
	}
	if f.rollBack {
		spec.OnFailure = apps.FailureRollback
	}
	if text := strings.TrimSpace(f.maxFailed); text != "" && strings.TrimSuffix(text, "%") != "0" {
		if spec.MaxFailedPools, err = daemons.ParseAmount(text); err != nil {
			return nil, fmt.Errorf("--max-failed-pools: %q must be a number, or a percentage up to 100%%", f.maxFailed)
		}
	}
	return spec, nil
}
