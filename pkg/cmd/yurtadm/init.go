package yurtadm

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

type initOptions struct {
	file          string
	ha            bool
	schedulable   bool
	controlPlanes []string
	advertised    []string
	ignore        []string
	flags         clusterfile.Cluster
}

func newInitCommand() *cobra.Command {
	var o initOptions
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create a cluster over SSH from a cluster image",
		Long: `Create a cluster over SSH from a cluster image.

Hosts need systemd and sshd, and download nothing. Preflight checks run on every host before
any host is changed. Run it again to resume an interrupted run; on a finished cluster it changes nothing.`,
		Example: `  yurtadm init --ha --image edge-v1.36.tar --control-plane 10.0.0.11,10.0.0.12,10.0.0.13
  yurtadm init --schedulable --image edge-v1.36.tar --control-plane 10.0.0.11
  yurtadm init -f Clusterfile`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runWithHome(cmd, func(home session.Home, out *ui.Progress) error {
				spec, err := o.spec(cmd, out)
				if err != nil {
					return err
				}
				return cluster.Init(cmd.Context(), home, spec, o.ignore, out)
			})
		},
	}
	o.bind(cmd)
	return cmd
}

func (o *initOptions) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.VarP(pathOrStdinFlag{&o.file}, "file", "f", "read the cluster's configuration from this `Clusterfile`, or - for standard input; flags override it")
	flags.BoolVar(&o.ha, "ha", false, "create a highly available cluster, which requires at least three control planes")
	flags.BoolVar(&o.schedulable, "schedulable", false, "run workloads on the control planes too, as roles: [master, node] does in a Clusterfile")
	flags.StringArrayVar(&o.controlPlanes, "control-plane", nil, "the control planes' `addresses`")
	flags.Var(imageFlag{nonEmptyFlag{&o.flags.Image}}, "image", "the cluster `image`")
	flags.Var(pathFlag{&o.flags.ImageKey}, "image-key", "require image signatures that match the public key in this `file`, now and in upgrades")
	flags.Var(nonEmptyFlag{&o.flags.Name}, "name", "the cluster's `name` (default \""+clusterfile.DefaultName+"\")")
	var defaults clusterfile.Cluster
	defaults.Default()
	flags.TextVar(&o.flags.PodSubnet, "pod-subnet", netip.Prefix{}, fmt.Sprintf("the `range` of pod addresses, a /24 for each node (default %s)", defaults.PodSubnet))
	flags.TextVar(&o.flags.ServiceSubnet, "service-subnet", netip.Prefix{}, fmt.Sprintf("the `range` of Service addresses (default %s)", defaults.ServiceSubnet))
	flags.Var(nonEmptyFlag{&o.flags.ControlPlaneEndpoint}, "control-plane-endpoint", "an additional `address` at which nodes reach the control planes: a DNS name, a load balancer or a forwarded port")
	bindIgnorePreflight(flags, &o.ignore)
	bindSSH(flags, &o.flags.SSH)
	flags.StringArrayVar(&o.advertised, "apiserver-advertise-address", nil, "the control planes' `addresses`; several imply --ha")
	flags.StringVarP((*string)(&o.flags.SSH.Password), "passwd", "p", "", "the `password` for SSH and sudo; other users of this machine can see it")
	flags.SetNormalizeFunc(normalizeAliases(map[string]string{"pod-network-cidr": "pod-subnet", "service-cidr": "service-subnet"}))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.file == "" && o.controlPlanes == nil && o.advertised == nil {
			return errors.New("no control plane was specified\npass the addresses with --control-plane, or a Clusterfile with -f")
		}
		return nil
	}
	cmd.MarkFlagsMutuallyExclusive("file", "control-plane", "apiserver-advertise-address")
}

// spec returns the Clusterfile, if there is one, overridden by the flags.
func (o *initOptions) spec(cmd *cobra.Command, out *ui.Progress) (spec *clusterfile.Cluster, err error) {
	spec = &clusterfile.Cluster{}
	if o.file != "" {
		if spec, err = readClusterfile(cmd, o.file, out); err != nil {
			return nil, err
		}
	} else {
		addresses, err := clusterfile.ParseAddresses(append(o.controlPlanes, o.advertised...))
		if err != nil {
			return nil, fmt.Errorf("--control-plane: %w", err)
		}
		for _, address := range addresses {
			spec.Hosts = append(spec.Hosts, clusterfile.Host{Address: address, ControlPlane: true, DefinedAt: "--control-plane"})
		}
	}
	spec.Name = cmp.Or(o.flags.Name, spec.Name)
	spec.Image = cmp.Or(o.flags.Image, spec.Image)
	spec.ImageKey = cmp.Or(o.flags.ImageKey, spec.ImageKey)
	spec.ControlPlaneEndpoint = cmp.Or(o.flags.ControlPlaneEndpoint, spec.ControlPlaneEndpoint)
	spec.PodSubnet = cmp.Or(o.flags.PodSubnet, spec.PodSubnet)
	spec.ServiceSubnet = cmp.Or(o.flags.ServiceSubnet, spec.ServiceSubnet)
	overrideSSH(spec, o.flags.SSH)

	controlPlaneCount := 0
	var overridden []string
	for i, h := range spec.Hosts {
		if h.ControlPlane {
			controlPlaneCount++
		}
		if h.ControlPlane && o.schedulable && !h.Schedulable {
			spec.Hosts[i].Schedulable, overridden = true, append(overridden, h.Address)
		}
	}
	if o.file != "" && len(overridden) > 0 {
		out.Warn("give " + ui.JoinTruncated(overridden) + " roles: [master, node] in the Clusterfile too, or applying it will undo --schedulable")
	}
	switch {
	case spec.Image == "":
		return nil, errors.New("no cluster image was specified\npass one with --image, or set spec.image in a Clusterfile")
	case o.ha && controlPlaneCount < 3:
		return nil, fmt.Errorf("--ha needs at least three control planes, so that etcd keeps its quorum if one fails, but the cluster has %d\nadd hosts, or remove --ha", controlPlaneCount)
	case !o.ha && o.controlPlanes != nil && controlPlaneCount > 1:
		return nil, fmt.Errorf("--control-plane lists %d hosts, but without --ha a cluster has only one control plane\nadd --ha", controlPlaneCount)
	case controlPlaneCount > 0 && controlPlaneCount%2 == 0:
		out.Warn(fmt.Sprintf("%d control planes tolerate no more failures than %d, because etcd needs a majority", controlPlaneCount, controlPlaneCount-1))
	}
	return spec, nil
}
