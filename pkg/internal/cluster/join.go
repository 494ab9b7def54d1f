package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Join adds hosts to a pool over SSH. It creates a missing pool, in the site if one is given. The hosts download
// their programs from the cluster's image store. login applies only to these hosts.
func Join(ctx context.Context, s *session.Session, addresses []string, site string, options state.NodeOptions, login clusterfile.SSH) error {
	specHosts, err := joiningHosts(s, addresses, site, options, login)
	if err != nil {
		return err
	}
	history.NotePools(ctx, options.Pool)
	ctx, controlPlanes, err := s.LockCluster(ctx)
	if err != nil {
		return err
	}
	desired, err := desiredFromRecord(ctx, s, controlPlanes)
	if err != nil {
		return err
	}
	if existing := desired.Record.Pool(options.Pool); existing == nil {
		*desired.Record.EnsurePool(options.Pool) = clusterfile.Pool{Name: options.Pool, Site: site, Cloud: options.Type == state.Cloud}
	} else if site != "" && site != existing.Site {
		return pools.NewWrongSiteError(existing.Name, site)
	}
	nodes, err := preflightNewHosts(ctx, s, desired, s.LogIn(ctx, specHosts), controlPlanes, options)
	if err != nil {
		return err
	}
	changed, err := steps.Run(ctx, s, joinSteps(s, desired, nodes)...)
	switch err = errors.Join(err, s.SaveToHome()); {
	case err != nil:
		return err
	case changed:
		s.Out.Print(fmt.Sprintf("%s joined pool %s.", ui.Count(len(nodes), "node"), options.Pool))
	default:
		s.Out.Print(fmt.Sprintf("Pool %s already has %s. Nothing was changed.", options.Pool, ui.JoinTruncated(addresses)))
	}
	return nil
}

// joiningHosts returns the spec entries for the hosts, and adds their logins to the session.
func joiningHosts(s *session.Session, addresses []string, site string, options state.NodeOptions, login clusterfile.SSH) ([]clusterfile.Host, error) {
	if err := s.RequireRecord(); err != nil {
		return nil, err
	}
	if options.Name != "" && len(addresses) > 1 {
		return nil, errors.New("--node-name can be used with only one host\njoin the hosts one at a time")
	}
	hosts := lists.Map(addresses, func(address string) clusterfile.Host {
		h := clusterfile.Host{Address: address, Pool: options.Pool, Labels: options.Labels, DefinedAt: "--hosts"}
		if existing := state.FindHost(s.StoredRecord.Spec, address); existing != nil {
			h.SSH = existing.SSH
		}
		h.SSH = login.WithDefaults(s.SSHSettings(h))
		s.SetSSHSettings(address, h.SSH)
		return h
	})
	requested := clusterfile.Cluster{Hosts: append(state.ControlPlanes(s.StoredRecord.Spec), hosts...), Pools: []clusterfile.Pool{{Name: options.Pool, Site: site, DefinedAt: "--site"}}}
	requested.Default()
	return hosts, requested.Validate()
}

// desiredFromRecord returns a desired state that equals the cluster record, for a command to modify.
func desiredFromRecord(ctx context.Context, s *session.Session, controlPlanes []*session.Host) (*state.Desired, error) {
	img, err := session.LoadImage(ctx, session.StoreBlobs(controlPlanes), s.StoredRecord.Image)
	if err != nil {
		return nil, err
	}
	desired := &state.Desired{Record: s.StoredRecord.Clone(), Image: img.Image, Blobs: img.Blobs}
	return desired, readPKI(ctx, s, desired, controlPlanes)
}

func joinSteps(s *session.Session, desired *state.Desired, nodes []*session.Host) []*steps.Step {
	provisioner := provision.Builder{Session: s, Desired: desired}
	api := objects.Builder(provisioner)
	createPools := api.CreatePools(s.StoredRecord)
	return slices.Concat(
		[]*steps.Step{steps.StoreRecord(s, desired.Record), api.PublishNodeConfig(), createPools},
		provisioner.NodeSteps(nodes, provisioner.IssueKubeletCertificate(nodes), steps.After(createPools, provisioner.RegisterNodes(nodes))),
		[]*steps.Step{provisioner.AwaitNodes(nodes)})
}
