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
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// ApplyOptions say how to make a cluster match a spec.
type ApplyOptions struct {
	// Prune removes the hosts, and the empty pools, that the spec lacks.
	Prune          bool
	AllowDowngrade bool
	// ForceConflicts puts back the fields of the image's objects that somebody has edited.
	ForceConflicts bool
	// Ignore names preflight checks that only warn.
	Ignore []string
	// DrainLimit is how long a node's pods may take to leave.
	DrainLimit time.Duration
	Pace       daemons.Pace
	DryRun     bool
	Confirm    plan.Confirm

	// replaceKey lets the spec's image key take the place of the cluster's.
	replaceKey bool
	// keepAddresses refuses new addresses, for a spec that the user has not written.
	keepAddresses bool
}

// Apply makes the cluster that asked describes, or changes the one that is there. It returns the plan.
func Apply(ctx context.Context, home session.Home, asked *clusterfile.Cluster, o ApplyOptions, out *ui.Progress) (_ *plan.Summary, err error) {
	s, err := session.ForFile(home, asked, out)
	if err != nil {
		return nil, err
	}
	defer func() { err = s.Close(err) }()
	planes, err := connect(ctx, s)
	if err != nil {
		return nil, err
	}
	if ctx, err = o.lock(ctx, s, planes); err != nil {
		return nil, err
	}
	begun, err := s.FindRecord(ctx, planes)
	switch {
	case errors.Is(err, session.ErrAPIDown):
		return o.recoverAndChange(ctx, s, asked, planes, err)
	case err != nil:
		return nil, err
	case s.Stored == nil:
		return o.create(ctx, s, asked, begun)
	}
	return o.change(ctx, s, asked)
}

// UpgradeAll is Apply for the stored spec with another image.
func UpgradeAll(ctx context.Context, s *session.Session, o ApplyOptions, u pools.UpgradeOptions) error {
	ctx, _, err := s.LockCluster(ctx)
	if err != nil {
		return err
	}
	asked := s.WithLogins()
	asked.Image, asked.ImageKey = u.Image, u.ImageKey
	s.Local, o.replaceKey, o.keepAddresses = asked, u.ReplaceKey, true
	_, err = o.change(ctx, s, asked)
	return err
}

func (o ApplyOptions) lock(ctx context.Context, s *session.Session, planes []*session.Host) (context.Context, error) {
	if o.DryRun {
		return ctx, nil
	}
	return s.Lock(ctx, planes)
}

func (o ApplyOptions) confirmAndRun(ctx context.Context, s *session.Session, p *steps.Plan) error {
	if err := o.Confirm(p.Summary); err != nil || o.DryRun {
		return err
	}
	return p.Run(ctx, s.Out)
}

// create is init with a plan.
func (o ApplyOptions) create(ctx context.Context, s *session.Session, asked *clusterfile.Cluster, begun *state.Record) (*plan.Summary, error) {
	if s.Local.Image == "" {
		return nil, errors.New("there is no cluster on these hosts, and no image to make one from\nname one as spec.image")
	}
	images, err := openImages(ctx, s)
	if err != nil {
		return nil, err
	}
	i, err := planInstall(ctx, s, images, asked, begun, o.Ignore)
	if err != nil {
		return nil, err
	}
	p := steps.NewPlan(s.Local.Name)
	p.Summary.Add("", stepid.CreateCluster.Named(fmt.Sprintf("create cluster from %s, with Kubernetes %s", i.desired.Record.Image, i.desired.Image.Kubernetes)))
	for _, h := range slices.Concat(i.planes, i.nodes) {
		p.Summary.Add(h.Address, h.Arrival())
	}
	p.AddStage(stepid.CreateCluster.Named("create cluster"), i.run)
	return p.Summary, o.confirmAndRun(ctx, s, p)
}

// change plans, asks, acts, and then plans again to see what came of it.
func (o ApplyOptions) change(ctx context.Context, s *session.Session, asked *clusterfile.Cluster) (*plan.Summary, error) {
	ctx, err := o.lock(ctx, s, s.LogIn(ctx, state.ControlPlanes(s.Stored.Spec)))
	if err != nil {
		return nil, err
	}
	p, warnings, err := planChange(ctx, s, asked, o)
	if err != nil {
		return nil, err
	}
	warn(s, warnings)
	if err := o.confirmAndRun(ctx, s, p); err != nil || o.DryRun || p.Summary.Idle() {
		return p.Summary, err
	}
	return p.Summary, o.verify(ctx, s, asked)
}

// verify prints the closing line, from a new look at the hosts and the cluster.
func (o ApplyOptions) verify(ctx context.Context, s *session.Session, asked *clusterfile.Cluster) error {
	task := s.Out.Begin(ui.InCluster, stepid.VerifyCluster.Named("verify cluster state"))
	s.Reinspect(ctx)
	err := cmp.Or(s.ReadRecord(ctx), s.NeedRecord())
	var left *steps.Plan
	var exceptions []string
	if err == nil {
		left, _, err = planChange(ctx, s, asked, o)
	}
	if err == nil {
		exceptions, err = pools.Behind(ctx, s)
	}
	task.End()
	if err != nil {
		return fmt.Errorf("the changes were made, but the check of the result failed; run the same command again\nthe check said: %w", err)
	}
	if !left.Summary.Idle() {
		return &failure.UnfinishedError{List: failure.List{
			Headline: "The changes were made, but the cluster still differs from the spec. Run the same command again.", Problems: left.Summary.ByHost(),
		}}
	}
	if skipped := left.Summary.Skipped; len(skipped) > 0 {
		exceptions = append(exceptions, fmt.Sprintf("%s (%s)", ui.Count(len(skipped), "skipped host"), ui.Some(skipped)))
	}
	if left.Summary.Differs() {
		exceptions = append(exceptions, "what the plan left out")
	}
	line := "Cluster " + left.Summary.Cluster + " is up to date"
	if len(exceptions) > 0 {
		line += ", except for " + strings.Join(exceptions, " and ")
	}
	s.Out.Say(line + ".")
	return nil
}
