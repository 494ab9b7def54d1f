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
	// nodeType is "edge" or "cloud". If it is empty, the node gets the type that its pool sets for its nodes.
	nodeType, labels string
	// Flags for joining over SSH.
	connection connectionFlags
	hosts      []string
	site       string
	login      clusterfile.SSH
	// Flags for joining by token.
	tokenFile          string
	skipCAVerification bool
}

func newJoinCommand() *cobra.Command {
	var o joinOptions
	overSSH, byToken := o.sshFlags(), o.tokenFlags()
	cmd := &cobra.Command{
		Use:   "join {--pool POOL --hosts ADDRESSES | CONTROL-PLANES --token TOKEN}",
		Short: "Join hosts to a pool as nodes",
		Long: `Join hosts to a pool as nodes. They download their software from the cluster's image store.

With --hosts, it connects to the hosts over SSH, and creates the pool if it does not exist. The SSH
flags apply to these hosts, and default to the values used for init. With -f or --kubeconfig,
--ssh-key and --known-hosts also apply to the control planes. So does the password, if the
control planes have none configured.

With the control planes' addresses and a token, it joins the local machine as a node.
That needs no inbound connection to the machine, and works through NAT.`,
		Example: `  yurtadm join --pool hangzhou --hosts 10.1.0.5,10.1.0.6
  yurtadm join 10.0.0.11:6443,10.0.0.12:6443 --token-file token --discovery-token-ca-cert-hash sha256:1f…9c --wait`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.parseNodeFlags(); err != nil {
				return err
			}
			if len(args) == 0 {
				if name := firstChangedFlag(byToken); name != "" {
					return fmt.Errorf("--%s is only for joining by token\nalso pass the control planes' addresses, for example: yurtadm join 10.0.0.11:6443 --token-file FILE", name)
				}
				return o.joinHosts(cmd)
			}
			if name := firstChangedFlag(overSSH); name != "" {
				return fmt.Errorf("--%s is for joining over SSH, but control plane addresses are for joining by token\nremove one of the two", name)
			}
			return o.joinSelf(cmd, args[0])
		},
	}
	flags := cmd.Flags()
	flags.Var(nonEmptyFlag{&o.Pool}, "pool", "the `pool` to join (default with a token: the token's pool)")
	flags.Var(nonEmptyFlag{&o.Name}, "node-name", "the node's `name` (default: the hostname)")
	flags.Var(nonEmptyFlag{&o.nodeType}, "node-type", "`edge`, or cloud for a node that needs no local API cache (default: the pool's type)")
	flags.StringVar(&o.labels, "node-labels", "", "`labels` for the node, such as camera=true,floor=2")
	flags.Var(nonEmptyFlag{&o.CRISocket}, "cri-socket", "use the host's existing container runtime at this `socket`")
	flags.BoolVar(&o.KeepCNIPlugins, "reuse-cni-bin", false, "keep the CNI plugins that the host already has")
	bindIgnorePreflight(flags, &o.IgnoredChecks)
	flags.AddFlagSet(overSSH)
	flags.AddFlagSet(byToken)
	flags.SetNormalizeFunc(normalizeAliases(map[string]string{"nodepool-name": "pool"}))
	cmd.MarkFlagsMutuallyExclusive("cluster", "file", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("token", "token-file")
	return cmd
}

func (o *joinOptions) sshFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringArrayVar(&o.hosts, "hosts", nil, "the hosts' `addresses`, such as 10.1.0.5,10.1.0.10-10.1.0.19")
	flags.Var(nonEmptyFlag{&o.site}, "site", siteUsage)
	bindSSH(flags, &o.login)
	o.connection.addFlags(flags)
	return flags
}

func (o *joinOptions) tokenFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&o.Token, "token", "", "a `token` from yurtadm token create")
	flags.Var(pathFlag{&o.tokenFile}, "token-file", "read the token from this `file`, which keeps it out of the process list")
	flags.StringSliceVar(&o.CACertHashes, "discovery-token-ca-cert-hash", nil, "join only the cluster whose CA has this `hash`")
	flags.BoolVar(&o.skipCAVerification, "discovery-token-unsafe-skip-ca-verification", false, "join without verifying the CA's hash; anyone who knows the token can then impersonate the cluster")
	flags.TextVar(&o.Address, "node-ip", netip.Addr{}, "the node's `address` (default: the one that reaches the control planes)")
	flags.BoolVar(&o.Wait, "wait", false, "retry until the network is up and the node is Ready")
	return flags
}

func firstChangedFlag(flags *pflag.FlagSet) (name string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && name == "" {
			name = flag.Name
		}
	})
	return name
}

func (o *joinOptions) parseNodeFlags() (err error) {
	o.Name, o.Type = strings.ToLower(o.Name), state.NodeType(strings.ToLower(o.nodeType))
	if o.Name != "" && !state.IsNodeName(o.Name) {
		return fmt.Errorf("--node-name %q is not a valid node name\nuse %s", o.Name, state.NodeNameRule)
	}
	if o.Type != "" && o.Type != state.Edge && o.Type != state.Cloud {
		return fmt.Errorf("--node-type must be edge or cloud, not %q", o.nodeType)
	}
	if o.CRISocket = strings.TrimPrefix(o.CRISocket, "unix://"); o.CRISocket != "" && !strings.HasPrefix(o.CRISocket, "/") {
		return fmt.Errorf("--cri-socket %q is not an absolute path, such as /run/containerd/containerd.sock", o.CRISocket)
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
	if err := requireFlags(cmd, "pool", "hosts"); err != nil {
		return err
	}
	hosts, err := clusterfile.ParseAddresses(o.hosts)
	if err != nil {
		return fmt.Errorf("--hosts: %w", err)
	}
	// Only a cluster whose settings are saved on the operator's machine is known to have working SSH settings for its
	// control planes.
	if conn := &o.connection; conn.file != "" || conn.Kubeconfig != "" {
		conn.SSH = clusterfile.SSH{Key: o.login.Key, KnownHosts: o.login.KnownHosts}
	}
	o.connection.SSH.Config, o.connection.FallbackPassword = o.login.Config, o.login.Password
	return o.connection.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
		return cluster.Join(cmd.Context(), c, hosts, o.site, o.NodeOptions, o.login)
	})(cmd, nil)
}

func (o *joinOptions) joinSelf(cmd *cobra.Command, controlPlanes string) error {
	for text := range strings.SplitSeq(controlPlanes, ",") {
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
		return errors.New("--token or --token-file must provide a bootstrap token: 6 lowercase letters or digits, a dot, and 16 more\ncreate one with yurtadm token create --pool POOL")
	}
	if len(o.CACertHashes) == 0 && !o.skipCAVerification {
		return errors.New("--discovery-token-ca-cert-hash is required, so that nobody can impersonate the cluster\nyurtadm token create --print-join-command prints it")
	}
	isHash := regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	for i, hash := range o.CACertHashes {
		if o.CACertHashes[i] = strings.ToLower(strings.TrimSpace(hash)); !isHash.MatchString(o.CACertHashes[i]) {
			return errors.New("--discovery-token-ca-cert-hash must be sha256: and 64 hexadecimal digits")
		}
	}
	return runWithProgress(cmd, noHome, func(out *ui.Progress) error { return o.Run(cmd.Context(), out) })
}
