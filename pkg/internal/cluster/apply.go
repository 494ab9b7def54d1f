package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// ApplyOptions are the options of Apply.
type ApplyOptions struct {
	// Prune removes the hosts and the empty pools that are missing from the spec, and what no image in use has.
	Prune bool
	// PruneObjects are those that Prune removes although it would keep them.
	PruneObjects []retired.Name
	// DeleteVolumes deletes the local volumes of the hosts that Prune resets.
	DeleteVolumes  bool
	AllowDowngrade bool
	// ForceConflicts reverts what other commands have changed, and manual edits of the image's objects.
	ForceConflicts bool
	// IgnoredChecks lists the preflight checks whose errors are shown as warnings.
	IgnoredChecks []string
	// DrainTimeout is the timeout for draining a node.
	DrainTimeout time.Duration
	// Pace overrides how fast the daemon rollouts update nodes.
	Pace daemons.Pace
	// PoolWaves overrides the waves of pools in spec.rollout.
	PoolWaves rolloutpolicy.PoolWaves
	// NoWait leaves the rollouts in the pools to a PoolRollout.
	NoWait  bool
	DryRun  bool
	Confirm plan.ConfirmFunc
	// Kubeconfig, if set, is the path of the only credentials that Apply uses. It then logs in to no host.
	Kubeconfig string

	// withoutSSH plans from the API alone.
	withoutSSH bool
	// replaceImageKey allows the spec's image key to replace the cluster's.
	replaceImageKey bool
	// isSpecFromRecord is set if there is no Clusterfile. Addresses and pinned images then stay as they are.
	isSpecFromRecord bool
}

// Apply creates the requested cluster, or updates the existing one. It returns the plan.
func Apply(ctx context.Context, home session.Home, requested *clusterfile.Cluster, o ApplyOptions, out *ui.Progress) (_ *plan.Summary, err error) {
	s, err := session.NewForClusterfile(home, requested, out)
	if err != nil {
		return nil, err
	}
	defer func() { err = s.Close(err) }()
	ctx, finish := history.Track(ctx, s)
	defer func() { finish(err) }()
	if o.Kubeconfig != "" {
		return o.applyWithoutSSH(ctx, s, requested)
	}
	controlPlanes, err := connect(ctx, s)
	if err != nil {
		return nil, err
	}
	if ctx, err = o.lock(ctx, s, controlPlanes); err != nil {
		return nil, err
	}
	bootstrapRecord, err := s.FindRecord(ctx, controlPlanes)
	switch {
	case errors.Is(err, session.ErrAPIDown):
		return o.recoverAndUpdate(ctx, s, requested, controlPlanes, err)
	case err != nil:
		return nil, err
	case s.StoredRecord == nil:
		return o.createCluster(ctx, s, requested, bootstrapRecord)
	}
	return o.updateCluster(ctx, s, requested)
}

// UpgradeAll is Apply for the stored spec with another image.
func UpgradeAll(ctx context.Context, s *session.Session, o ApplyOptions, u pools.UpgradeOptions) error {
	upgrade := func(ctx context.Context, o ApplyOptions) error {
		requested := s.SpecWithSSHSettings()
		requested.Image, requested.ImageKey = u.Image, u.ImageKey
		s.LocalClusterfile, o.replaceImageKey, o.isSpecFromRecord = requested, u.ReplaceImageKey, true
		_, err := o.updateCluster(ctx, s, requested)
		return err
	}
	if s.ManagementInsteadOfSSH(ctx) != nil {
		return o.upgradeAllWithKubeconfig(ctx, s, upgrade)
	}
	ctx, _, err := s.LockCluster(ctx)
	if err != nil {
		return s.ExplainSSHFallback(err)
	}
	return upgrade(ctx, o)
}

func (o ApplyOptions) lock(ctx context.Context, s *session.Session, controlPlanes []*session.Host) (context.Context, error) {
	if o.DryRun {
		return ctx, nil
	}
	if o.withoutSSH {
		return s.LockWithoutSSH(ctx)
	}
	return s.Lock(ctx, controlPlanes)
}

func (o ApplyOptions) confirmAndRun(ctx context.Context, s *session.Session, p *steps.Plan) error {
	if err := o.Confirm(p.Summary); err != nil || o.DryRun {
		return err
	}
	return p.Run(ctx, s.Out)
}

// createCluster runs init after showing a plan. bootstrapRecord is the record of an interrupted init, or nil.
func (o ApplyOptions) createCluster(ctx context.Context, s *session.Session, requested *clusterfile.Cluster, bootstrapRecord *state.Record) (*plan.Summary, error) {
	if s.LocalClusterfile.Image == "" {
		return nil, errors.New("there is no cluster on these hosts, and no image to create one from\nset spec.image")
	}
	images, err := openImages(ctx, s)
	if err != nil {
		return nil, err
	}
	i, err := planInstall(ctx, s, images, requested, bootstrapRecord, o.IgnoredChecks)
	if err != nil {
		return nil, err
	}
	p := steps.NewPlan(s.LocalClusterfile.Name)
	p.Summary.Add("", stepid.CreateCluster.Named(fmt.Sprintf("create cluster from %s, with Kubernetes %s", i.desired.Record.Image, i.desired.Image.Kubernetes)))
	for _, h := range slices.Concat(i.controlPlanes, i.nodes) {
		p.Summary.Add(h.Address, h.JoinStepName())
	}
	p.AddStage(stepid.CreateCluster.Named("create cluster"), i.run)
	return p.Summary, o.confirmAndRun(ctx, s, p)
}

// updateCluster plans, asks for confirmation, runs the plan and verifies the result.
func (o ApplyOptions) updateCluster(ctx context.Context, s *session.Session, requested *clusterfile.Cluster) (_ *plan.Summary, err error) {
	if !o.withoutSSH {
		if ctx, err = o.lock(ctx, s, s.LogIn(ctx, state.ControlPlanes(s.StoredRecord.Spec))); err != nil {
			return nil, err
		}
	}
	p, warnings, err := planUpdate(ctx, s, requested, o)
	if err != nil {
		return nil, err
	}
	printWarnings(s, warnings)
	if err := o.confirmAndRun(ctx, s, p); err != nil || o.DryRun || p.Summary.IsNoOp() {
		return p.Summary, err
	}
	return p.Summary, o.verify(ctx, s, requested)
}

// verify inspects the hosts and the cluster again, and prints the result.
func (o ApplyOptions) verify(ctx context.Context, s *session.Session, requested *clusterfile.Cluster) error {
	task := s.Out.StartTask(ui.ClusterTarget, stepid.VerifyCluster.Named("verify cluster state"))
	s.Reinspect(ctx)
	err := cmp.Or(s.ReadRecord(ctx), s.RequireRecord())
	var remaining *steps.Plan
	var exceptions []string
	if err == nil {
		remaining, _, err = planUpdate(ctx, s, requested, o)
	}
	if err == nil {
		exceptions, err = pools.ListOutdated(ctx, s)
	}
	task.End()
	if err != nil {
		return fmt.Errorf("the changes were made, but verification failed; run the same command again\ncause: %w", err)
	}
	if !remaining.Summary.IsNoOp() {
		return &failure.UnfinishedError{List: failure.List{
			Headline: "The changes were made, but the cluster still differs from the spec. Run the same command again.", Problems: remaining.Summary.ByHost(),
		}}
	}
	if skipped := remaining.Summary.Skipped; len(skipped) > 0 {
		exceptions = append(exceptions, fmt.Sprintf("%s (%s)", ui.Count(len(skipped), "skipped host"), ui.JoinTruncated(skipped)))
	}
	if remaining.Summary.HasDifferences() {
		exceptions = append(exceptions, "the changes that the plan skipped")
	}
	line := "Cluster " + remaining.Summary.Cluster + " is up to date"
	if o.withoutSSH {
		line = "The API objects of cluster " + remaining.Summary.Cluster + " are up to date"
	}
	if len(exceptions) > 0 {
		line += ", except for " + strings.Join(exceptions, " and ")
	}
	if o.withoutSSH {
		line += ". The hosts were not checked"
	}
	s.Out.Print(line + ".")
	return nil
}
