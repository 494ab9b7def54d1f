package delegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// releaserAPI returns nil unless the user is a releaser who may not read the cluster record.
func releaserAPI(ctx context.Context, s *session.Session) (*management.Client, error) {
	if !s.IsRecordReadForbidden() {
		return nil, nil
	}
	reviewer, err := access.NewReviewer(s.API.RESTConfig())
	if err != nil {
		return nil, err
	}
	if allowedPools, err := reviewer.ReadAllowedPools(ctx); err != nil || allowedPools.IsEmpty() {
		return nil, err
	}
	return s.Management(ctx)
}

// runOrDelegate calls remote for a releaser, and local for other users.
func runOrDelegate(ctx context.Context, s *session.Session, local func() error, remote func(*management.Client) error) error {
	api, err := releaserAPI(ctx, s)
	if err != nil {
		return err
	} else if api != nil {
		return remote(api)
	}
	if err = local(); s.IsRecordReadForbidden() && (apierrors.IsForbidden(err) || errors.Is(err, session.ErrRecordForbidden)) {
		return fmt.Errorf("%w\nor else these permissions: %s", &access.DeniedError{Action: "change pools", Permission: access.ReleasePools}, failure.FirstLine(err))
	}
	return err
}

func run(ctx context.Context, s *session.Session, api *management.Client, command management.Command) error {
	return api.Run(ctx, command, func(line string) { s.Out.Print(line) })
}

// uploadFor uploads nothing for a command that the user may not run.
func uploadFor(ctx context.Context, s *session.Session, api *management.Client, command management.Command, upload management.Upload, from image.Blobs) error {
	if err := cmp.Or(upload.ReadManifests(ctx, from), api.Authorize(ctx, command)); err != nil {
		return err
	}
	task := s.Out.StartTask(ui.ClusterTarget, stepid.UploadImages.Named("upload images to control plane"))
	defer task.End()
	return api.Upload(task.AddToContext(ctx), upload, from)
}

func newCommand(selection pools.Selection, scope pools.Scope, noWait bool) management.Command {
	return management.Command{Pools: selection.Pools, PoolSelector: selection.PoolSelector, Daemon: scope.Daemon, Application: scope.Application, NoWait: noWait}
}

// Upgrade is pools.Upgrade.
func Upgrade(ctx context.Context, s *session.Session, opts pools.UpgradeOptions) error {
	return runOrDelegate(ctx, s, func() error { return pools.Upgrade(ctx, s, opts) }, func(api *management.Client) error {
		if opts.ImageKey != "" {
			return failure.Refuse("permission denied: a releaser may not set the cluster's image key", "omit --image-key, or ask a user with the role "+access.Admin.ClusterRole())
		}
		command := newCommand(opts.Selection, opts.Scope, opts.NoWait)
		command.Upgrade = &management.Upgrade{
			ImageName: opts.Image, ContainerImages: opts.ContainerImages, Unpin: opts.Unpin, AllowDowngrade: opts.AllowDowngrade, DryRun: opts.DryRun,
			Waves: opts.Pace.Waves, Soak: opts.Pace.AsPolicy().Soak, MaxUnavailable: opts.Pace.Budget, PoolWaves: opts.PoolWaves, StageOnly: opts.StageOnly,
		}
		if opts.Image == "" {
			return runConfirmingNetworkPolicies(ctx, s, api, command, opts.ConfirmNetworkPolicies)
		}
		// The control plane verifies the blobs. It also has those that an archive saved with --since omits.
		img, err := session.OpenImageMetadata(ctx, opts.Image, source.Options{})
		if err != nil {
			return err
		}
		defer img.Close()
		command.Upgrade.Image = &management.SignedImage{Root: image.WithName(img.Image.Root, img.Image.Name), Signatures: img.Signatures}
		if err := uploadFor(ctx, s, api, command, management.Upload{ClusterImages: []management.SignedImage{*command.Upgrade.Image}}, img.Blobs); err != nil {
			return err
		}
		return runConfirmingNetworkPolicies(ctx, s, api, command, opts.ConfirmNetworkPolicies)
	})
}

// ChangeRollouts pauses, resumes, approves or rolls back rollouts.
func ChangeRollouts(ctx context.Context, s *session.Session, selection pools.Selection, scope pools.Scope, change management.Rollout, noWait bool) error {
	local := func() error {
		if change.ToRevision != 0 && scope.IsEmpty() {
			return errors.New("--to-revision requires a daemon or an application, because each has its own revision numbers\nselect one with --daemon or --app")
		}
		rollouts, err := pools.FindRollouts(ctx, s, selection, scope)
		if err != nil {
			return err
		}
		switch change.Action {
		case management.Pause:
			return rollouts.Pause(ctx)
		case management.Resume:
			return rollouts.Resume(ctx)
		case management.Approve:
			return rollouts.Approve(ctx)
		case management.Undo:
			return rollouts.Undo(ctx, int64(change.ToRevision), noWait)
		}
		return fmt.Errorf("the rollout action %q is unknown", change.Action)
	}
	command := newCommand(selection, scope, noWait)
	command.Rollout = &change
	return runOrDelegate(ctx, s, local, func(api *management.Client) error { return run(ctx, s, api, command) })
}

// RequestNodeUpdate is pools.RequestNodeUpdate.
func RequestNodeUpdate(ctx context.Context, s *session.Session, node, daemon string) error {
	return runOrDelegate(ctx, s, func() error { return pools.RequestNodeUpdate(ctx, s, node, daemon) }, func(api *management.Client) error {
		return run(ctx, s, api, management.Command{Daemon: daemon, RequestNode: &management.RequestNode{Node: node}})
	})
}

// SetValues is pools.SetValues.
func SetValues(ctx context.Context, s *session.Session, pool string, changes []clusterfile.ValueChange, noWait bool) error {
	return runOrDelegate(ctx, s, func() error { return pools.SetValues(ctx, s, pool, changes, noWait) }, func(api *management.Client) error {
		arguments := lists.Map(changes, clusterfile.ValueChange.Argument)
		return run(ctx, s, api, management.Command{Pools: []string{pool}, NoWait: noWait, SetValues: &management.SetValues{Changes: arguments}})
	})
}

// AddImages is imagestore.Add.
func AddImages(ctx context.Context, s *session.Session, ref string, options source.Options, arches []string) error {
	return runOrDelegate(ctx, s, func() error { return imagestore.Add(ctx, s, ref, options, arches) }, func(api *management.Client) error {
		command := management.Command{AddImages: &management.AddImages{}}
		if err := api.Authorize(ctx, command); err != nil { // Before anything is pulled.
			return err
		}
		found, err := imagestore.OpenContainers(ctx, s, ref, options, arches)
		if err != nil {
			return err
		}
		defer found.Close()
		command.AddImages.Containers = found.Containers
		if err := uploadFor(ctx, s, api, command, management.Upload{Containers: found.Containers}, found.Blobs); err != nil {
			return err
		}
		return run(ctx, s, api, command)
	})
}
