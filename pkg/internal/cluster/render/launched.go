package render

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ClusterApplicationNames returns the cluster-wide applications of an image that a record's spec launches.
func ClusterApplicationNames(record *state.Record, img *image.Image) []string {
	return lists.Map(applicationOverridesOf(record).ClusterApplications(img), func(app image.Application) string { return app.Name })
}

// LaunchSteps renders those applications. The record does not store the CPU architecture that is used, so there is a
// step for each one that has files of its own.
func LaunchSteps(ctx context.Context, record *state.Record, img *image.Image, blobs image.Blobs) ([]launch.Step, error) {
	return launchSteps(ctx, img, blobs, applicationOverridesOf(record), ClusterApplicationNames(record, img))
}

// LaunchedSteps is LaunchSteps for the applications that the record lists as installed, from whichever image.
func LaunchedSteps(ctx context.Context, record *state.Record, img *image.Image, blobs image.Blobs) ([]launch.Step, error) {
	installed := lists.Filter(img.Applications, func(app image.Application) bool { return record.FindLaunched(app.Name) != nil })
	return launchSteps(ctx, img, blobs, applicationOverridesOf(record).LimitedTo(img.Applications), lists.Map(installed, func(app image.Application) string { return app.Name }))
}

func launchSteps(ctx context.Context, img *image.Image, blobs image.Blobs, overrides launch.Overrides, names []string) (steps []launch.Step, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	overrides.Launch, overrides.Commands = names, nil
	architectures := img.Architectures()
	for i, arch := range architectures {
		if slices.ContainsFunc(architectures[:i], func(other string) bool { return equality.Semantic.DeepEqual(img.Workspace[other], img.Workspace[arch]) }) {
			continue
		}
		plan, err := launch.New(ctx, img, blobs, arch, overrides)
		if err != nil {
			return nil, err
		}
		steps = append(steps, plan.Steps...)
	}
	return steps, nil
}
