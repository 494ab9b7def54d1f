package cluster

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/runbook"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// fakeInitSteps returns the steps of init for two control planes and a node, with each action replaced by work.
func fakeInitSteps(work func(id stepid.ID, h *session.Host) error) (*session.Session, []*steps.Step) {
	spec := &clusterfile.Cluster{Hosts: []clusterfile.Host{{Address: "a", ControlPlane: true}, {Address: "b", ControlPlane: true}, {Address: "c"}}}
	hosts := lists.Map(spec.Hosts, func(specHost clusterfile.Host) *session.Host {
		return &session.Host{Host: state.Host{Host: specHost, Observed: state.ObservedHost{Facts: &host.Facts{}}}}
	})
	s := session.New("", spec, clusterfile.SSH{}, ui.NewProgress(io.Discard, ui.Options{}))
	all := (&installer{session: s, uploadImages: &steps.Step{Targets: hosts[:2]}, desired: &state.Desired{Record: &state.Record{Spec: spec}}, controlPlanes: hosts[:2], nodes: hosts[2:]}).steps()
	for _, step := range all {
		step.Done = func(context.Context, *session.Host) (bool, error) { return false, nil }
		step.Do = func(_ context.Context, h *session.Host) error { return work(step.Name.ID, h) }
	}
	return s, all
}

func TestNodesDoNotOccupyAWorkerWhileWaitingForTheStore(t *testing.T) {
	var startedImageStores, nodesInstalledAfterStores int
	_, all := fakeInitSteps(func(id stepid.ID, h *session.Host) error {
		if id == stepid.StartYurtNode && h.ControlPlane {
			startedImageStores++
		} else if id == stepid.InstallPrograms && !h.ControlPlane && startedImageStores == 2 {
			nodesInstalledAfterStores++
		}
		return nil
	})
	const workers = 1
	runbook.Run(t.Context(), all, workers, func(*steps.Step, int) {})
	require.Equal(t, 1, nodesInstalledAfterStores)
}

func TestFailedNodeDoesNotStopControlPlanesAndBlockedStepsAreReported(t *testing.T) {
	var ready atomic.Int32
	s, all := fakeInitSteps(func(id stepid.ID, h *session.Host) error {
		if h != nil && !h.ControlPlane {
			return errors.New("no")
		}
		if id == stepid.WaitNodeReady {
			ready.Add(1)
		}
		return nil
	})
	require.ErrorContains(t, steps.Do(t.Context(), s, all...), "waiting  cluster: ["+string(stepid.InstallApplications)+"]")
	require.EqualValues(t, 2, ready.Load())
}

func TestNewClusterStartsAtTheGenerationOfItsClusterfile(t *testing.T) {
	exported := &clusterfile.Cluster{Generation: 40}
	img := imagetest.Build(t, imagetest.Files{"Kubefile": "FROM scratch\n"}.Options(t))
	record, err := initRecord(session.New("", exported, clusterfile.SSH{}, nil), nil, img.Image, exported, nil)
	require.NoError(t, err)
	require.EqualValues(t, 40, record.Generation)
}
