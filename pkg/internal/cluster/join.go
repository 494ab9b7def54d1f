package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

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

// Join puts hosts into a pool over SSH, and creates the pool if need be, in a site if one is named.
// They get their software from the cluster's image store. login is for these hosts alone.
func Join(ctx context.Context, s *session.Session, addresses []string, site string, options state.NodeOptions, login clusterfile.SSH) error {
	listed, err := joiningHosts(s, addresses, site, options, login)
	if err != nil {
		return err
	}
	ctx, planes, err := s.LockCluster(ctx)
	if err != nil {
		return err
	}
	desired, err := storedState(ctx, s, planes)
	if err != nil {
		return err
	}
	if known := desired.Record.Pool(options.Pool); known == nil {
		*desired.Record.EnsurePool(options.Pool) = clusterfile.Pool{Name: options.Pool, Site: site, Cloud: options.Type == state.Cloud}
	} else if site != "" && site != known.Site {
		return pools.OtherSite(known.Name, site)
	}
	nodes, err := admitNew(ctx, s, desired, s.LogIn(ctx, listed), planes, options)
	if err != nil {
		return err
	}
	changed, err := steps.Run(ctx, s, joinSteps(s, desired, nodes)...)
	switch err = errors.Join(err, s.Save()); {
	case err != nil:
		return err
	case changed:
		s.Out.Say(fmt.Sprintf("%s joined pool %s.", ui.Count(len(nodes), "node"), options.Pool))
	default:
		s.Out.Say(fmt.Sprintf("Pool %s already has %s. Nothing was changed.", options.Pool, ui.Some(addresses)))
	}
	return nil
}

// joiningHosts returns the hosts as the spec is to list them, and gives the session their logins.
func joiningHosts(s *session.Session, addresses []string, site string, options state.NodeOptions, login clusterfile.SSH) ([]clusterfile.Host, error) {
	if err := s.NeedRecord(); err != nil {
		return nil, err
	}
	if options.Name != "" && len(addresses) > 1 {
		return nil, errors.New("--node-name can name only one host\njoin them one by one")
	}
	hosts := lists.Map(addresses, func(address string) clusterfile.Host {
		h := clusterfile.Host{Address: address, Pool: options.Pool, Labels: options.Labels, Origin: "--hosts"}
		if known := state.FindHost(s.Stored.Spec, address); known != nil {
			h.SSH = known.SSH
		}
		h.SSH = login.Or(s.Login(h))
		s.SetLogin(address, h.SSH)
		return h
	})
	asked := clusterfile.Cluster{Hosts: append(state.ControlPlanes(s.Stored.Spec), hosts...), Pools: []clusterfile.Pool{{Name: options.Pool, Site: site, Origin: "--site"}}}
	asked.Default()
	return hosts, asked.Validate()
}

// storedState returns the cluster as its record describes it, for a command to change.
func storedState(ctx context.Context, s *session.Session, planes []*session.Host) (*state.Desired, error) {
	img, err := session.LoadImage(ctx, planes, s.Stored.Image)
	if err != nil {
		return nil, err
	}
	desired := &state.Desired{Record: s.Stored.Clone(), Image: img.Image, Blobs: img.Blobs}
	return desired, readKeys(ctx, s, desired, planes)
}

func joinSteps(s *session.Session, desired *state.Desired, nodes []*session.Host) []*steps.Step {
	hosts := provision.Builder{Session: s, Desired: desired}
	api := objects.Builder(hosts)
	created := api.CreatePools()
	return slices.Concat(
		[]*steps.Step{steps.StoreRecord(s, desired.Record), api.Publish(), created},
		hosts.NodeSteps(nodes, hosts.IssueKubeletCertificate(nodes), steps.After(created, hosts.RegisterNodes(nodes))),
		[]*steps.Step{hosts.AwaitNodes(nodes)})
}
