package yurtadm

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	tokenutil "k8s.io/cluster-bootstrap/token/util"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/selfjoin"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

type joinOptions struct {
	selfjoin.Options
	nodeType, labels string
	// Flags for the way over SSH.
	target target
	hosts  []string
	site   string
	login  clusterfile.SSH
	// Flags for the way by token.
	tokenFile string
	skipCA    bool
}

func newJoinCommand() *cobra.Command {
	var o joinOptions
	overSSH, byToken := o.sshFlags(), o.tokenFlags()
	cmd := &cobra.Command{
		Use:   "join {--pool POOL --hosts ADDRESSES | CONTROL-PLANES --token TOKEN}",
		Short: "Put hosts into a pool as nodes",
		Long: `Put hosts into a pool as nodes. They get their software from the cluster's image store.

With --hosts it logs in to them, and creates the pool if need be. The SSH flags are for these
hosts, and default to what init was given. With -f or --kubeconfig, --ssh-key and
--known-hosts are for the control planes too. So is the password, if they have no other.

With the control planes' addresses and a token, it makes the machine that it runs on a node.
That needs no way in to the machine, and works through NAT.`,
		Example: `  yurtadm join --pool hangzhou --hosts 10.1.0.5,10.1.0.6
  yurtadm join 10.0.0.11:6443,10.0.0.12:6443 --token-file token --discovery-token-ca-cert-hash sha256:1f…9c --wait`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.completeNode(); err != nil {
				return err
			}
			if len(args) == 0 {
				if name := firstGiven(byToken); name != "" {
					return fmt.Errorf("--%s is for a join by token\nname the control planes too, as in: yurtadm join 10.0.0.11:6443 --token-file FILE", name)
				}
				return o.joinHosts(cmd)
			}
			if name := firstGiven(overSSH); name != "" {
				return fmt.Errorf("--%s is for a join over SSH, and control planes' addresses are for one by token\nleave out one of them", name)
			}
			return o.joinSelf(cmd, args[0])
		},
	}
	flags := cmd.Flags()
	flags.Var(filled{&o.Pool}, "pool", "the `pool` to join; by token, the token's")
	flags.Var(filled{&o.Name}, "node-name", "the node's `name` (default: the host's)")
	flags.Var(filled{&o.nodeType}, "node-type", "`edge`, or cloud for a node that needs no cache of the API (default: the pool's)")
	flags.StringVar(&o.labels, "node-labels", "", "`labels` for the node, such as camera=true,floor=2")
	flags.Var(filled{&o.CRISocket}, "cri-socket", "use the host's own container runtime at this `socket`")
	flags.BoolVar(&o.KeepPlugins, "reuse-cni-bin", false, "keep the CNI plugins that the host already has")
	bindIgnore(flags, &o.Ignore)
	flags.AddFlagSet(overSSH)
	flags.AddFlagSet(byToken)
	flags.SetNormalizeFunc(aliases(map[string]string{"nodepool-name": "pool"}))
	cmd.MarkFlagsMutuallyExclusive("cluster", "file", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("token", "token-file")
	return cmd
}

func (o *joinOptions) sshFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringArrayVar(&o.hosts, "hosts", nil, "the hosts' `addresses`, such as 10.1.0.5,10.1.0.10-10.1.0.19")
	flags.Var(filled{&o.site}, "site", siteUsage)
	bindSSH(flags, &o.login)
	o.target.addFlags(flags)
	return flags
}

func (o *joinOptions) tokenFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&o.Token, "token", "", "a `token` from yurtadm token create")
	flags.Var(path{&o.tokenFile}, "token-file", "read the token from this `file`, which keeps it out of the process list")
	flags.StringSliceVar(&o.CACertHashes, "discovery-token-ca-cert-hash", nil, "join only the cluster whose CA has this `hash`")
	flags.BoolVar(&o.skipCA, "discovery-token-unsafe-skip-ca-verification", false, "do without the hash, and so trust whoever knows the token")
	flags.TextVar(&o.Address, "node-ip", netip.Addr{}, "the node's `address` (default: the one that reaches the control planes)")
	flags.BoolVar(&o.Wait, "wait", false, "keep trying until the link is up and the node is Ready")
	return flags
}

func firstGiven(flags *pflag.FlagSet) (name string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && name == "" {
			name = flag.Name
		}
	})
	return name
}

func (o *joinOptions) completeNode() (err error) {
	o.Name, o.Type = strings.ToLower(o.Name), state.NodeType(strings.ToLower(o.nodeType))
	if o.Name != "" && !state.IsNodeName(o.Name) {
		return fmt.Errorf("--node-name %q is not a valid node name\nuse %s", o.Name, state.NodeNameRule)
	}
	if o.Type != "" && o.Type != state.Edge && o.Type != state.Cloud {
		return fmt.Errorf("--node-type is edge or cloud, not %q", o.nodeType)
	}
	if o.CRISocket = strings.TrimPrefix(o.CRISocket, "unix://"); o.CRISocket != "" && !strings.HasPrefix(o.CRISocket, "/") {
		return fmt.Errorf("--cri-socket %q is not a path such as /run/containerd/containerd.sock", o.CRISocket)
	}
	if o.Labels, err = labels.ConvertSelectorToLabelsMap(o.labels); err != nil {
		return fmt.Errorf("--node-labels: %w", err)
	}
	if o.Pool == "" {
		return nil
	}
	return clusterfile.ValidateName("pool", o.Pool)
}

func (o *joinOptions) joinHosts(cmd *cobra.Command) error {
	if err := required(cmd, "pool", "hosts"); err != nil {
		return err
	}
	hosts, err := clusterfile.ParseAddresses(o.hosts)
	if err != nil {
		return fmt.Errorf("--hosts: %w", err)
	}
	// Only a saved cluster is known to hold a working login for its control planes.
	if t := &o.target; t.file != "" || t.Kubeconfig != "" {
		t.SSH = clusterfile.SSH{Key: o.login.Key, KnownHosts: o.login.KnownHosts}
	}
	o.target.SSH.Config, o.target.SparePassword = o.login.Config, o.login.Password
	return o.target.run(func(cmd *cobra.Command, c *session.Session, _ []string) error {
		return cluster.Join(cmd.Context(), c, hosts, o.site, o.NodeOptions, o.login)
	})(cmd, nil)
}

func (o *joinOptions) joinSelf(cmd *cobra.Command, planes string) error {
	for text := range strings.SplitSeq(planes, ",") {
		endpoint, err := nodeconfig.ParseEndpoint(strings.TrimPrefix(strings.TrimSpace(text), "https://"))
		if err != nil {
			return err
		}
		o.ControlPlanes = append(o.ControlPlanes, endpoint)
	}
	if o.tokenFile != "" {
		var err error
		if o.Token, err = readSecret(o.tokenFile); err != nil {
			return fmt.Errorf("--token-file: %w", err)
		}
	}
	if o.Token = strings.TrimSpace(o.Token); !tokenutil.IsValidBootstrapToken(o.Token) {
		return errors.New("--token or --token-file must give a token: six letters and digits, a dot, and sixteen more\nmake one with yurtadm token create --pool POOL")
	}
	if len(o.CACertHashes) == 0 && !o.skipCA {
		return errors.New("--discovery-token-ca-cert-hash is needed, so that nobody can pose as the cluster\nyurtadm token create --print-join-command prints it")
	}
	isHash := regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	for i, hash := range o.CACertHashes {
		if o.CACertHashes[i] = strings.ToLower(strings.TrimSpace(hash)); !isHash.MatchString(o.CACertHashes[i]) {
			return errors.New("--discovery-token-ca-cert-hash must be sha256: and 64 hexadecimal digits")
		}
	}
	return report(cmd, "", func(out *ui.Progress) error { return o.Run(cmd.Context(), out) })
}
