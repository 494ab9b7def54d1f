package managementserver

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
)

// commandLine returns a command as the history shows it. The client does not send its own text, which could say anything.
func commandLine(c management.Command) string {
	line := commandWords{"yurtadm"}
	switch {
	case c.AddImages != nil:
		return strings.Join(append(commandWords{"yurtadm image add"}, lists.Map(c.AddImages.Containers, func(added image.ContainerImage) string { return added.Name })...), " ")
	case c.SetValues != nil:
		changes, _ := clusterfile.ParseValueChanges(c.SetValues.Changes) // The command fails with the same error.
		line = append(append(line, "pool set", c.Pools[0]), lists.Map(changes, clusterfile.ValueChange.Redacted)...)
		c.Pools = nil
	case c.RequestNode != nil:
		line = append(line, "rollout request --node", c.RequestNode.Node)
		c.Pools, c.PoolSelector = nil, ""
	case c.Rollout != nil:
		line = append(line, "rollout", string(c.Rollout.Action))
		if c.Rollout.ToRevision != 0 {
			line.addFlag("to-revision", fmt.Sprint(c.Rollout.ToRevision))
		}
	default:
		line = append(line, "upgrade")
		line.addUpgradeFlags(*c.Upgrade)
	}
	line.addSwitch("no-wait", c.NoWait)
	line.addFlag("daemon", c.Daemon)
	line.addFlag("app", c.Application)
	// The pools come last, because the history shortens a long command.
	if line.addFlag("pool", strings.Join(c.Pools, ",")); len(c.Pools) == 0 {
		line.addFlag("pool-selector", c.PoolSelector)
	}
	return strings.Join(line, " ")
}

type commandWords []string

func (w *commandWords) addFlag(name, value string) {
	if strings.ContainsAny(value, ` "'`) {
		value = strconv.Quote(value)
	}
	if value != "" {
		*w = append(*w, "--"+name, value)
	}
}

func (w *commandWords) addSwitch(name string, isSet bool) {
	if isSet {
		*w = append(*w, "--"+name)
	}
}

func (w *commandWords) addCountsOrPercentages(name string, values ...intstr.IntOrString) {
	w.addFlag(name, strings.Join(lists.Map(values, func(value intstr.IntOrString) string { return value.String() }), ","))
}

func (w *commandWords) addUpgradeFlags(u management.Upgrade) {
	for _, container := range slices.Sorted(maps.Keys(u.ContainerImages)) {
		w.addFlag("set", container+"="+u.ContainerImages[container])
	}
	w.addSwitch("stage-only", u.StageOnly)
	w.addSwitch("unpin", u.Unpin)
	w.addSwitch("allow-downgrade", u.AllowDowngrade)
	w.addCountsOrPercentages("waves", u.Waves...)
	w.addCountsOrPercentages("pool-waves", u.PoolWaves.Waves...)
	if soak := cmp.Or(u.Soak, u.PoolWaves.Soak); soak != nil {
		w.addFlag("soak", soak.Duration.String())
	}
	if u.MaxUnavailable != nil {
		w.addCountsOrPercentages("max-unavailable", *u.MaxUnavailable)
	}
	if u.PoolWaves.MaxFailed != nil {
		w.addCountsOrPercentages("max-failed-pools", *u.PoolWaves.MaxFailed)
	}
	if rollBack := u.PoolWaves.RollBack; rollBack != nil {
		*w = append(*w, fmt.Sprintf("--rollback-on-failure=%t", *rollBack))
	}
	w.addFlag("image", u.ImageName)
}
