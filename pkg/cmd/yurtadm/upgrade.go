package yurtadm

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

type upgradeOptions struct {
	pools.UpgradeOptions
	set                   []string
	waves, maxUnavailable string
	poolWaves             poolWaveFlags
	all                   bool
	ignore                []string
	skipPrompt            yesFlag
}

func newUpgradeCommand() *cobra.Command {
	var (
		conn connectionFlags
		o    upgradeOptions
	)
	cmd := &cobra.Command{
		Use:   "upgrade {--pool POOL | --all}",
		Short: "Upgrade the daemons, programs and applications of a pool, or the whole cluster",
		Long: `Upgrade a pool's daemons, its CNI plugins and the programs on its nodes, such as the kubelet,
and then its per-pool applications. Other pools are not changed.

It exits 0 when every online node is updated. The rollout runs in the cluster, and continues if
this command exits. --waves, --soak and --max-unavailable override the Clusterfile's rollout
settings for this run. Where it sets none, they are saved for the pool's later rollouts.

Several pools are upgraded one after the other. With --pool-waves or spec.rollout.poolWaves they
are upgraded in waves, and the cluster starts each wave itself. --soak then applies to those waves.

With --all, it upgrades the whole cluster to an image: the control planes one at a time, the
addons, and then every pool that is not pinned to its own image.`,
		Example: `  yurtadm upgrade --pool hangzhou --image site-v2.tar
  yurtadm upgrade --pool-selector ring=canary --image site-v2.tar --waves 1,10%,100% --soak 5m
  yurtadm upgrade --pool-selector kind=shop --image site-v2.tar --pool-waves 1,10%,100% --soak 1h --no-wait
  yurtadm upgrade --pool hangzhou --daemon log-agent --set agent=example.com/agent:1.2
  yurtadm upgrade --pool hangzhou --app till --image site-v2.tar
  yurtadm upgrade --pool hangzhou --image site-v2.tar --stage-only
  yurtadm upgrade --pool hangzhou --unpin
  yurtadm upgrade --all --image edge-v1.37.tar`,
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return o.complete(cmd) },
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			if o.all {
				confirm := (o.skipPrompt || yesFlag(o.DryRun)).confirm(cmd)
				return cluster.UpgradeAll(cmd.Context(), c, cluster.ApplyOptions{Pace: o.Pace, PoolWaves: o.PoolWaves, NoWait: o.NoWait, DryRun: o.DryRun, IgnoredChecks: o.ignore, Confirm: confirm}, o.UpgradeOptions)
			}
			o.ConfirmNetworkPolicies = pools.ConfirmAsPlan(c.Cluster.Name, o.skipPrompt.confirm(cmd))
			return delegate.Upgrade(cmd.Context(), c, o.UpgradeOptions)
		}),
	}
	flags := cmd.Flags()
	flags.Var(poolListFlag{&o.Pools}, "pool", "the `pools` to upgrade, one after the other")
	flags.Var(nonEmptyFlag{&o.PoolSelector}, "pool-selector", "upgrade the pools with these `labels`, in the order of their names")
	flags.Var(imageFlag{nonEmptyFlag{&o.Image}}, "image", "upgrade to the versions in this cluster `image`")
	flags.Var(pathFlag{&o.ImageKey}, "image-key", "from now on, require image signatures that match the public key in this `file`")
	flags.BoolVar(&o.ReplaceImageKey, "replace-image-key", false, "allow --image-key to replace the key that the cluster trusts")
	flags.BoolVar(&o.AllowDowngrade, "allow-downgrade", false, "allow nodes to downgrade to an older kubelet")
	flags.BoolVar(&o.Unpin, "unpin", false, "unpin the pool, so that it follows the cluster's image again")
	bindScope(cmd, &o.Scope, "upgrade ")
	flags.StringArrayVar(&o.set, "set", nil, "set the image of one container of that daemon, as `CONTAINER=IMAGE`")
	flags.Var(nonEmptyFlag{&o.waves}, "waves", "the total number of updated nodes at the end of each wave, such as `1,10%,100%`")
	o.poolWaves.bind(flags, "how long each wave's pods must stay healthy; by default new pods are watched for 20s, and 0 disables that")
	flags.Var(nonEmptyFlag{&o.maxUnavailable}, "max-unavailable", "how many nodes may be updated at the same time: a `count` or a percentage")
	flags.BoolVar(&o.DryRun, "dry-run", false, "only print what would change, and how much each site of the pools would download")
	flags.BoolVar(&o.StageOnly, "stage-only", false, "only download the new programs and the daemons' images to the nodes; a later upgrade switches to them")
	flags.BoolVar(&o.NoWait, "no-wait", false, "start the rollout and exit; without --all or waves of pools, all pools start at once")
	flags.BoolVar(&o.all, "all", false, "upgrade the control planes, and every pool that is not pinned to its own image")
	bindIgnorePreflight(flags, &o.ignore)
	o.skipPrompt.bind(cmd)
	for _, name := range []string{"pool", "pool-selector", "unpin", "daemon", "app", "set", "allow-downgrade", "stage-only"} {
		cmd.MarkFlagsMutuallyExclusive("all", name)
	}
	bindSSH(flags, &conn.SSH)
	conn.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("pool", "pool-selector")
	cmd.MarkFlagsMutuallyExclusive("image", "unpin")
	return cmd
}

func (o *upgradeOptions) complete(cmd *cobra.Command) error {
	if o.PoolSelector == "" && !o.all {
		if err := requireFlags(cmd, "pool"); err != nil {
			return err
		}
	}
	switch {
	case len(o.set) > 0 && o.Daemon == "":
		return errors.New("--set changes a container of one daemon\nselect that daemon with --daemon")
	case o.ImageKey != "" && o.Image == "", o.ReplaceImageKey && o.ImageKey == "":
		return errors.New("--image-key requires --image, and --replace-image-key requires both")
	case len(o.set) == 0 && o.Image == "" && !o.Unpin:
		return errors.New("no target version was specified\npass --image, --daemon with --set, or --unpin")
	}
	o.ContainerImages = map[string]string{}
	for _, item := range o.set {
		name, ref, _ := strings.Cut(item, "=")
		if name == "" || ref == "" {
			return fmt.Errorf("--set %q is not in the form CONTAINER=IMAGE", item)
		}
		if _, err := container.ParseName(ref); err != nil {
			return fmt.Errorf("--set %s: %w", name, err)
		}
		o.ContainerImages[name] = ref
	}
	return o.parsePaceFlags(cmd)
}

func (o *upgradeOptions) parsePaceFlags(cmd *cobra.Command) (err error) {
	if o.waves != "" {
		if o.Pace.Waves, err = rolloutpolicy.ParseWaves(strings.Split(o.waves, ",")); err != nil {
			return fmt.Errorf("--waves: %w", err)
		}
	}
	if o.maxUnavailable != "" {
		maxUnavailable, err := rolloutpolicy.ParseAmount(o.maxUnavailable)
		if err != nil {
			return fmt.Errorf("--max-unavailable: %w", err)
		}
		o.Pace.Budget = &maxUnavailable
	}
	if o.PoolWaves, err = o.poolWaves.parse(cmd); err != nil {
		return err
	}
	// --soak applies to the waves of pools if there are any, and otherwise to the waves of nodes. Both are set here,
	// because the waves of pools may come from the cluster's spec.
	if soak := o.PoolWaves.Soak; soak != nil {
		o.Pace.Soak = &soak.Duration
	}
	return nil
}
