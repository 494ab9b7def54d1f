package yurtadm

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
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
	flags.Var(nonEmptyFlag{&f.maxFailed}, "max-failed-pools", "with waves of pools, how many pools may fail before the rollout stops: a `count` or a percentage (default 0)")
	flags.BoolVar(&f.rollBack, "rollback-on-failure", false, "with waves of pools, roll back every updated pool if the rollout stops")
}

// parse returns the settings that flags give. The others come from the cluster's spec.rollout.
func (f *poolWaveFlags) parse(cmd *cobra.Command) (given rolloutpolicy.PoolWaves, err error) {
	if f.soak < 0 {
		return given, fmt.Errorf("--soak %s is negative", f.soak)
	}
	if f.waves != "" {
		if given.Waves, err = rolloutpolicy.ParseWaves(strings.Split(f.waves, ",")); err != nil {
			return given, fmt.Errorf("--pool-waves: %w", err)
		}
	}
	if f.maxFailed != "" {
		maxFailed, err := rolloutpolicy.ParseAmountOrZero(f.maxFailed)
		if err != nil {
			return given, fmt.Errorf("--max-failed-pools: %w", err)
		}
		given.MaxFailed = &maxFailed
	}
	if cmd.Flags().Changed("soak") {
		given.Soak = &metav1.Duration{Duration: f.soak.Round(time.Millisecond)}
	}
	if cmd.Flags().Changed("rollback-on-failure") {
		given.RollBack = &f.rollBack
	}
	return given, nil
}
