// Package yurtmaintenance holds the yurt-maintenance command.
package yurtmaintenance

import (
	"context"
	"log/slog"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/managementserver"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

// NewCommand returns the yurt-maintenance command.
func NewCommand() *cobra.Command {
	root := &cobra.Command{
		Use:          maintenance.Name,
		Short:        "Take backups, renew certificates, defragment etcd and serve the management API on this control plane",
		Version:      version.String(),
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := maintenance.LoadSettings()
			if err != nil {
				return err
			}
			return run(cmd.Context(), settings, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(newReboot())
	return root
}

func newReboot() *cobra.Command {
	return &cobra.Command{
		Use:   "reboot",
		Short: "For a PoolRun, reboot this control plane if etcd can spare its member",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := maintenance.LoadSettings()
			if err != nil {
				return err
			}
			return maintenance.Reboot(cmd.Context(), settings.Node)
		},
	}
}

func run(ctx context.Context, settings maintenance.Settings, log *slog.Logger) error {
	// Discard the Kubernetes libraries' logs: they return the same information as errors.
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return managementserver.Serve(ctx, nodeconfig.ManagementSocket, managementserver.Options{
			Node: settings.Node, Self: nodeconfig.Endpoint{Host: settings.Address.String(), Port: nodeconfig.StorePort},
			AdminKubeconfig: state.AdminKubeconfig, StoreDir: nodeconfig.StoreDir, LockFile: nodeconfig.LockFile, Log: log,
			PeerTransport: &trust.Transport{CAFile: nodeconfig.CACert, Identity: trust.KubeconfigIdentity(state.AdminKubeconfig)},
			CAFile:        nodeconfig.CACert, LinkIdentity: trust.KeyPairIdentity{CertFile: nodeconfig.KubeletClientCert, KeyFile: nodeconfig.KubeletClientKey},
			ReserveReboot: func(ctx context.Context, node string, force bool) (func(), error) {
				return etcd.ReserveReboot(ctx, host.Local(), node, force)
			},
			BackUp: func(ctx context.Context) (string, error) { return maintenance.BackUpBeforeUpgrade(ctx, settings, log) },
		})
	})
	maintenance.Run(ctx, settings, log)
	return group.Wait()
}
