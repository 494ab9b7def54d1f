package managementserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
)

// maxNameLength limits an image's name, which is stored in the cluster record.
const maxNameLength = 1024

// authorizedCommand is a command that the caller may run.
type authorizedCommand struct {
	management.Command
	// selection has the names of the pools that were checked, so that a selector cannot match more of them later.
	selection pools.Selection
	limit     *access.PoolLimit
}

func (s *server) authorizeCommand(w http.ResponseWriter, r *http.Request, c *caller) error {
	_, err := s.readCommand(w, r, c)
	return respond(w, struct{}{}, err)
}

func (s *server) readCommand(w http.ResponseWriter, r *http.Request, c *caller) (a authorizedCommand, err error) {
	ctx := r.Context()
	if a.limit, err = c.requireReleaser(ctx, "change pools"); err != nil {
		return a, err
	}
	if a.Command, err = readJSON[management.Command](w, r); err != nil {
		return a, err
	}
	if err := validate(a.Command); err != nil {
		return a, management.Errorf(http.StatusBadRequest, "the command is invalid: %v", err)
	}
	cluster, err := s.openAsAdmin(ctx, c)
	if err != nil {
		return a, err
	}
	withControlPlanes, err := pools.WithControlPlanes(ctx, cluster)
	if err != nil {
		return a, err
	}
	a.limit.ExcludeControlPlanes(withControlPlanes)
	selected, err := affectedPools(ctx, cluster, a.Command)
	if err != nil {
		return a, err
	}
	for _, pool := range selected {
		if err := a.limit.CheckPool(pool.Name, pool.Labels); err != nil {
			return a, err
		}
		a.selection.Pools = append(a.selection.Pools, pool.Name)
	}
	return a, a.authorizeContent(ctx, c, cluster.StoredRecord)
}

// validate repeats the checks of yurtadm's flags that the command's safety depends on. The CRDs check the rest.
func validate(command management.Command) error {
	kinds := []bool{command.Upgrade != nil, command.Rollout != nil, command.RequestNode != nil, command.SetValues != nil, command.AddImages != nil}
	upgrade := cmp.Or(command.Upgrade, &management.Upgrade{})
	switch {
	case len(lists.Filter(kinds, func(isSet bool) bool { return isSet })) != 1:
		return errors.New("it must have exactly one action")
	case command.SetValues != nil && len(command.Pools) != 1:
		return errors.New("values are set in exactly one pool")
	case command.Daemon != "" && command.Application != "":
		return errors.New("it selects both a daemon and an application")
	case (upgrade.Image == nil) != (upgrade.ImageName == ""):
		return errors.New("an image and its name must be given together")
	case command.Upgrade != nil && upgrade.Image == nil && !upgrade.Unpin && len(upgrade.ContainerImages) == 0, upgrade.Image != nil && upgrade.Unpin:
		return errors.New("an upgrade needs one target version")
	case len(upgrade.ContainerImages) > 0 && command.Daemon == "":
		return errors.New("a container's image is set in one daemon")
	}
	if upgrade.Image == nil {
		return nil
	}
	for _, name := range []string{upgrade.ImageName, upgrade.Image.Root.Annotations[image.NameAnnotation]} {
		if len(name) > maxNameLength || strings.ContainsFunc(name, unicode.IsControl) {
			return fmt.Errorf("an image's name has at most %d bytes, and no control characters", maxNameLength)
		}
	}
	return nil
}

// affectedPools returns a pool without a name for a node that is in none.
func affectedPools(ctx context.Context, cluster *session.Session, command management.Command) ([]daemons.Pool, error) {
	switch {
	case command.AddImages != nil:
		return nil, nil
	case command.RequestNode == nil:
		return pools.Selection{Pools: command.Pools, PoolSelector: command.PoolSelector}.Find(ctx, cluster)
	}
	node, err := cluster.FindNode(ctx, command.RequestNode.Node)
	if err != nil || node.Labels[openyurt.NodePoolLabel] == "" {
		return []daemons.Pool{{}}, err
	}
	return pools.Selection{Pools: []string{node.Labels[openyurt.NodePoolLabel]}}.Find(ctx, cluster)
}

// authorizeContent checks the images and values that the command brings into the cluster against its image key.
func (a authorizedCommand) authorizeContent(ctx context.Context, c *caller, record *state.Record) error {
	switch {
	case a.AddImages != nil:
		return c.requireImageAdd(ctx, record, a.limit)
	case a.SetValues != nil:
		return c.authorizeUnsignedContent(ctx, record, "set a pool's values")
	case a.Upgrade == nil:
		return nil
	}
	if len(a.Upgrade.ContainerImages) > 0 {
		if err := c.authorizeUnsignedContent(ctx, record, "set a container's image with --set"); err != nil {
			return err
		}
	}
	if a.Upgrade.Image == nil {
		return nil
	}
	return checkSignature(record, *a.Upgrade.Image)
}

// runCommand streams the command's output. The command is interrupted when the client disconnects, as if it ran there.
func (s *server) runCommand(w http.ResponseWriter, r *http.Request, c *caller) error {
	command, err := s.readCommand(w, r, c)
	if err != nil {
		return err
	}
	if !s.commands.TryAcquire(1) {
		return management.Errorf(http.StatusTooManyRequests, "control plane %s already runs %d commands. Nothing was changed.\nrun the command again later; with --no-wait, commands end sooner", s.Node, maxParallelCommands)
	}
	defer s.commands.Release(1)
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	events := newEventStream(w)
	stopHeartbeats := events.sendHeartbeats(func() {
		if _, err := c.requireReleaser(ctx, "change pools any more"); isRefusal(err) {
			cancel(err)
		}
	})
	cluster, err := s.openForCommand(ctx, c, events)
	if err == nil {
		cluster.PoolLimit = command.limit
		err = cluster.Close(history.Record(ctx, cluster, commandLine(command.Command), func(ctx context.Context) error { return s.execute(ctx, cluster, command) }))
	}
	stopHeartbeats()
	var result management.Result
	if err != nil {
		result.Error = cmp.Or(context.Cause(ctx), err).Error()
	}
	if unconfirmed, ok := errors.AsType[*management.UnconfirmedError](err); ok {
		result.UnconfirmedPolicies = unconfirmed.Policies
	}
	events.close(result)
	return nil
}

func isRefusal(err error) bool {
	_, isDenied := errors.AsType[*access.DeniedError](err)
	return isDenied || apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)
}

func (s *server) execute(ctx context.Context, cluster *session.Session, a authorizedCommand) error {
	scope := pools.Scope{Daemon: a.Daemon, Application: a.Application}
	switch {
	case a.Upgrade != nil:
		opts, err := s.upgradeOptions(ctx, *a.Upgrade)
		if err != nil {
			return err
		}
		opts.Selection, opts.Scope, opts.NoWait = a.selection, scope, a.NoWait
		return pools.Upgrade(ctx, cluster, opts)
	case a.Rollout != nil:
		return delegate.ChangeRollouts(ctx, cluster, a.selection, scope, *a.Rollout, a.NoWait)
	case a.RequestNode != nil:
		return pools.RequestNodeUpdate(ctx, cluster, a.RequestNode.Node, a.Daemon)
	case a.SetValues != nil:
		changes, err := clusterfile.ParseValueChanges(a.SetValues.Changes)
		if err != nil {
			return err
		}
		return pools.SetValues(ctx, cluster, a.selection.Pools[0], changes, a.NoWait)
	default:
		return imagestore.AddFromBlobs(ctx, cluster, a.AddImages.Containers, image.DirBlobs(s.StoreDir))
	}
}

func (s *server) upgradeOptions(ctx context.Context, upgrade management.Upgrade) (pools.UpgradeOptions, error) {
	opts := pools.UpgradeOptions{
		Image: upgrade.ImageName, ContainerImages: upgrade.ContainerImages, Unpin: upgrade.Unpin, AllowDowngrade: upgrade.AllowDowngrade, DryRun: upgrade.DryRun,
		Pace: daemons.Pace{Waves: upgrade.Waves, Budget: upgrade.MaxUnavailable}, PoolWaves: upgrade.PoolWaves, ConfirmNetworkPolicies: upgrade.CheckConfirmed,
		StageOnly: upgrade.StageOnly,
	}
	if upgrade.Soak != nil {
		opts.Pace.Soak = &upgrade.Soak.Duration
	}
	if upgrade.Image == nil {
		return opts, nil
	}
	blobs := image.DirBlobs(s.StoreDir)
	img, err := image.Load(ctx, blobs, upgrade.Image.Root)
	if err == nil {
		err = img.Verify(ctx, blobs)
	}
	if err != nil {
		return opts, fmt.Errorf("read the uploaded image %s on control plane %s: %w\nrun the same command again", upgrade.ImageName, s.Node, err)
	}
	// With OpenedImage, the upgrade uses these verified blobs, and opts.Image is only a name.
	opts.OpenedImage = &source.ClusterImage{Image: img, Blobs: blobs, Signatures: upgrade.Image.Signatures}
	return opts, nil
}
