package yurtadm

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
)

type upgradeOptions struct {
	pools.UpgradeOptions
	pools, set    []string
	waves, budget string
	soak          time.Duration
	all           bool
	ignore        []string
	yes           yes
}

func newUpgradeCommand() *cobra.Command {
	var (
		t target
		o upgradeOptions
	)
	cmd := &cobra.Command{
		Use:   "upgrade {--pool POOL | --all}",
		Short: "Move a pool to other versions of its daemons and programs",
		Long: `Move a pool to other versions of its daemons, its CNI plugins and its nodes' own programs,
such as the kubelet. Other pools are not touched.

It exits 0 when every node that is online has moved. The rollout belongs to the cluster
and goes on if this command ends. Waves, soak and budget stay with the pool.

With --all it moves the whole cluster to an image: the control planes one at a time, the
addons, and then every pool that has no image of its own.`,
		Example: `  yurtadm upgrade --pool hangzhou --image site-v2.tar
  yurtadm upgrade --pool-selector ring=canary --image site-v2.tar --waves 1,10%,100% --soak 5m
  yurtadm upgrade --pool hangzhou --daemon log-agent --set agent=example.com/agent:1.2
  yurtadm upgrade --pool hangzhou --unpin
  yurtadm upgrade --all --image edge-v1.37.tar`,
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return o.complete(cmd) },
		RunE: t.run(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			if o.all {
				confirm := (o.yes || yes(o.DryRun)).confirm(cmd)
				return cluster.UpgradeAll(cmd.Context(), c, cluster.ApplyOptions{Pace: o.Pace, DryRun: o.DryRun, Ignore: o.ignore, Confirm: confirm}, o.UpgradeOptions)
			}
			return pools.Upgrade(cmd.Context(), c, o.UpgradeOptions)
		}),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&o.pools, "pool", nil, "the `pools` to move, one after the other")
	flags.Var(filled{&o.PoolSelector}, "pool-selector", "move the pools with these `labels`, in the order of their names")
	flags.Var(imageRef{filled{&o.Image}}, "image", "take the versions of this cluster `image`")
	flags.Var(path{&o.ImageKey}, "image-key", "from now on, refuse images that the public key in this `file` has not signed")
	flags.BoolVar(&o.ReplaceKey, "replace-image-key", false, "let --image-key replace the key that the cluster trusts")
	flags.BoolVar(&o.AllowDowngrade, "allow-downgrade", false, "let nodes move to an older kubelet")
	flags.BoolVar(&o.Unpin, "unpin", false, "follow the cluster's image again")
	flags.Var(filled{&o.Daemon}, "daemon", "move only the daemon with this `name`")
	flags.StringArrayVar(&o.set, "set", nil, "give one container of that daemon an image, as `CONTAINER=IMAGE`")
	flags.Var(filled{&o.waves}, "waves", "how many nodes have moved when each wave ends, such as `1,10%,100%`")
	flags.DurationVar(&o.soak, "soak", 0, "how long each wave's pods must stay healthy; without it new pods are watched for 20s, and 0 turns that off")
	flags.Var(filled{&o.budget}, "max-unavailable", "how many nodes may move at once: a `count` or a share")
	flags.BoolVar(&o.DryRun, "dry-run", false, "only print what would move")
	flags.BoolVar(&o.NoWait, "no-wait", false, "start the rollout, in all pools at once, and exit")
	flags.BoolVar(&o.all, "all", false, "move the control planes too, and every pool that has no image of its own")
	bindIgnore(flags, &o.ignore)
	o.yes.bind(cmd)
	for _, name := range []string{"pool", "pool-selector", "unpin", "daemon", "set", "no-wait", "allow-downgrade"} {
		cmd.MarkFlagsMutuallyExclusive("all", name)
	}
	bindSSH(flags, &t.SSH)
	t.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("pool", "pool-selector")
	cmd.MarkFlagsMutuallyExclusive("image", "unpin")
	return cmd
}

func (o *upgradeOptions) complete(cmd *cobra.Command) error {
	if o.PoolSelector == "" && !o.all {
		if err := required(cmd, "pool"); err != nil {
			return err
		}
		for pool := range strings.SplitSeq(strings.Join(o.pools, ","), ",") {
			if pool = strings.TrimSpace(pool); pool == "" {
				return errors.New("--pool has an empty name, which never means all pools\nname the pool to move")
			}
			if !slices.Contains(o.Pools, pool) {
				o.Pools = append(o.Pools, pool)
			}
		}
	}
	switch {
	case len(o.set) > 0 && o.Daemon == "":
		return errors.New("--set changes a container of one daemon\nname that daemon with --daemon")
	case o.ImageKey != "" && o.Image == "", o.ReplaceKey && o.ImageKey == "":
		return errors.New("--image-key needs --image, and --replace-image-key needs both")
	case len(o.set) == 0 && o.Image == "" && !o.Unpin:
		return errors.New("nothing says what to move to\ngive --image, --daemon with --set, or --unpin")
	}
	o.Set = map[string]string{}
	for _, item := range o.set {
		name, ref, _ := strings.Cut(item, "=")
		if name == "" || ref == "" {
			return fmt.Errorf("--set %q is not CONTAINER=IMAGE", item)
		}
		if _, err := container.ParseName(ref); err != nil {
			return fmt.Errorf("--set %s: %w", name, err)
		}
		o.Set[name] = ref
	}
	return o.completePace(cmd)
}

func (o *upgradeOptions) completePace(cmd *cobra.Command) (err error) {
	if o.waves != "" {
		if o.Pace.Waves, err = daemons.ParseWaves(strings.Split(o.waves, ",")); err != nil {
			return fmt.Errorf("--waves: %w", err)
		}
	}
	if o.budget != "" {
		budget, err := daemons.ParseAmount(o.budget)
		if err != nil {
			return fmt.Errorf("--max-unavailable: %w", err)
		}
		o.Pace.Budget = &budget
	}
	if cmd.Flags().Changed("soak") {
		if o.Pace.Soak = &o.soak; o.soak < 0 {
			return fmt.Errorf("--soak %s is negative", o.soak)
		}
	}
	return nil
}
