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

// observedImageStore is one control plane's image store.
type observedImageStore struct {
	node string
	*store.Report
}

func (o *observed) observeImageStores(ctx context.Context, controlPlanes []*session.Host) {
	stores := make([]observedImageStore, len(controlPlanes))
	var wg sync.WaitGroup
	for i, h := range controlPlanes {
		stores[i].node = o.record.HostEntry(h.Address).Node
		wg.Go(func() {
			o.addCheckFailure("the image store on "+stores[i].node, session.ReadWithTimeout(ctx, func(ctx context.Context) (err error) {
				stores[i].Report, err = h.CheckImageStore(ctx)
				return err
			}))
		})
	}
	wg.Wait()
	o.imageStores = lists.Filter(stores, func(s observedImageStore) bool { return s.Report != nil })
}

// checkImageStores reports corruption as a problem only if no other control plane can repair it.
func (o *observed) checkImageStores() (findings []Finding) {
	anyStore := func(matches func(observedImageStore) bool) bool { return slices.ContainsFunc(o.imageStores, matches) }
	isLost := func(digest v1.Hash) bool { return !anyStore(func(s observedImageStore) bool { return s.Has(digest) }) }
	for _, s := range o.imageStores {
		add := func(object, cause string, onPeer bool, next string) {
			f := Finding{Code: ImageStoreDamaged, Severity: Problem, Node: s.node, Object: object, Cause: cause, NextStep: next, subjectKind: "control plane", subjectName: s.node}
			if onPeer {
				f.Severity, f.NextStep = Warning, "another control plane has a copy, which yurt-node will download; if this persists, run journalctl -u yurt-node"
			}
			findings = append(findings, f)
		}
		if s.IndexFault != "" {
			add("", "the image store's index is "+s.IndexFault, anyStore(func(s observedImageStore) bool { return s.IndexFault == "" }),
				"run yurtadm apply, and then yurtadm image add for the images that you had added")
		}
		for _, img := range s.Incomplete {
			blob, next := img.MissingBlobs[0], "run yurtadm image add with that image"
			i := slices.IndexFunc(img.MissingBlobs, isLost)
			if i >= 0 {
				blob = img.MissingBlobs[i]
			}
			if img.IsClusterImage {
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
