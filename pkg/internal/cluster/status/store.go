package status

import (
	"context"
	"fmt"
	"slices"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// observedStore is one control plane's image store.
type observedStore struct {
	node string
	*store.Report
}

func (o *observed) observeStores(ctx context.Context, controlPlanes []*session.Host) {
	stores := make([]observedStore, len(controlPlanes))
	var wg sync.WaitGroup
	for i, h := range controlPlanes {
		stores[i].node = o.record.Member(h.Address).Node
		wg.Go(func() {
			o.recordFailure("the image store on "+stores[i].node, session.ReadWithTimeout(ctx, func(ctx context.Context) (err error) {
				stores[i].Report, err = h.CheckStore(ctx)
				return err
			}))
		})
	}
	wg.Wait()
	o.stores = lists.Filter(stores, func(s observedStore) bool { return s.Report != nil })
}

// checkStores reports corruption as a problem only if no other control plane can repair it.
func (o *observed) checkStores() (findings []Finding) {
	anyStore := func(matches func(observedStore) bool) bool { return slices.ContainsFunc(o.stores, matches) }
	isLost := func(digest v1.Hash) bool { return !anyStore(func(s observedStore) bool { return s.Has(digest) }) }
	for _, s := range o.stores {
		add := func(object, cause string, onPeer bool, next string) {
			f := Finding{Code: ImageStoreDamaged, Severity: Problem, Node: s.node, Object: object, Cause: cause, NextStep: next, noun: "control plane", name: s.node}
			if onPeer {
				f.Severity, f.NextStep = Warning, "another control plane has a copy, which yurt-node will download; if this persists, run journalctl -u yurt-node"
			}
			findings = append(findings, f)
		}
		if s.IndexFault != "" {
			add("", "the image store's index is "+s.IndexFault, anyStore(func(s observedStore) bool { return s.IndexFault == "" }),
				"run yurtadm apply, and then yurtadm image add for the images that you had added")
		}
		for _, img := range s.Incomplete {
			blob, next := img.MissingBlobs[0], "run yurtadm image add with that image"
			i := slices.IndexFunc(img.MissingBlobs, isLost)
			if i >= 0 {
				blob = img.MissingBlobs[i]
			}
			if img.Cluster {
				next += ", or yurtadm apply if the Clusterfile references it"
			}
			cause := fmt.Sprintf("blob %s of the image %s is corrupt or missing in the image store", blob, img.Name)
			if len(img.MissingBlobs) > 1 {
				cause += fmt.Sprintf(" (and %d more)", len(img.MissingBlobs)-1)
			}
			add("Image "+img.Name, cause, i < 0, next)
		}
	}
	return findings
}
