package serve

import (
	"context"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/node/clock"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/containerorder"
	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
	"github.com/yurtadm/yurtadm/pkg/internal/node/renewal"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// keepTime moves the clock forward to the last saved time, and then keeps it and the kubelet's certificate valid until
// ctx ends. The returned function waits until the time has been saved for the next boot.
func (s *services) keepTime(ctx context.Context) (wait func()) {
	if s.host.Clock == nil {
		return func() {}
	}
	keeper := &clock.Keeper{File: s.host.ClockFile, System: s.host.Clock, Log: s.log, OnJump: func(ctx context.Context) error {
		// The kubelet computes its timers for renewing certificates only once.
		return systemd.TryRestart(ctx, []string{systemd.Kubelet})
	}}
	keeper.Restore()
	done := make(chan struct{})
	go func() {
		defer close(done)
		keeper.Run(ctx, clock.ControlPlanes{Stores: s.otherImageStores, CAFile: s.host.CACert, System: s.host.Clock}.Read)
	}()
	go condition.Report(ctx, s.api, s.name, nodeconfig.ClockCondition, keeper.Problem)
	// After the clock has gone back, the kubelet mistakes an old container for the current one. This removes it.
	go containerorder.Run(ctx, cri.NewDynamic(func() string { return *s.criSocket.Load() }), s.log)
	go (&renewal.Node{
		CertFile: s.host.KubeletIdentity.CertFile, Stores: s.imageStoreEndpoints, Transport: &trust.Transport{CAFile: s.host.CACert},
		RestartPendingFile: "/run/yurtadm/certificate-renewed", Restart: systemd.TryRestart, Log: s.log,
	}).Run(ctx)
	return func() { <-done }
}

// otherImageStores returns the image stores that are not on this host, and whether this host has one.
func (s *services) otherImageStores() (others []nodeconfig.Endpoint, isControlPlane bool) {
	own := s.ownImageStore.Load()
	return slices.DeleteFunc(s.imageStoreEndpoints(), func(store nodeconfig.Endpoint) bool { return own != nil && store.String() == own.String() }), own != nil
}
