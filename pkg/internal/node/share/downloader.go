package share

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/node/blobcache"
	"github.com/yurtadm/yurtadm/pkg/internal/node/peers"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

// maxStalls is how often a peer may stall while the uplink works. Its own download needs one timeout to resume.
const maxStalls = 2

// downloader writes a transfer's file: from peers if possible, and else from the image store. Each source continues
// where the last one stopped.
type downloader struct {
	*Sharer
	transfer *transfer
	partial  *blobcache.Partial

	// asked are the peers that were tried. writers are those whose bytes are in the file.
	asked, writers []netip.AddrPort
}

func (d *downloader) run(ctx context.Context) error {
	for {
		if d.partial.Size() >= d.transfer.blob.Size {
			if done, err := d.commit(); done || err != nil {
				return err
			}
		}
		var err error
		if request, found := d.choosePeer(ctx); found {
			err = d.copyFromPeer(ctx, request)
		} else {
			err = d.copyFromStore(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// commit empties the file if it must be downloaded again.
func (d *downloader) commit() (done bool, err error) {
	if valid, err := d.partial.Commit(); valid {
		return true, err
	}
	if now, _ := d.transfer.observe(); now.trusted == now.written {
		// Trusted bytes are from the image store, so its own copy is corrupt. The client detects and reports that, as
		// it does without a site.
		return true, d.partial.Discard()
	}
	for _, peer := range d.writers {
		d.Peers.Avoid(peer, fmt.Errorf("blob %s, to which it contributed, has the wrong digest", d.transfer.blob.Digest))
	}
	d.writers = nil
	d.transfer.update(func(p *progress) { p.written, p.trusted = 0, 0 })
	return false, d.partial.Truncate()
}

// choosePeer prefers a peer that has the blob. It asks only a lower address to download it, so requests form no cycle,
// and only one with the same rate limit, because a site can have several pools.
func (d *downloader) choosePeer(ctx context.Context) (request peers.Request, found bool) {
	discovery := d.discovery.Load()
	if discovery == nil || d.transfer.fromStore.Load() {
		return request, false
	}
	candidates := lists.Filter(d.usablePeers(discovery), func(p peers.Peer) bool { return !slices.Contains(d.asked, p.Address) })
	request.Digest = d.transfer.blob.Digest
	if request.Peer, found = d.Peers.FindPeerWithBlob(ctx, candidates, request.Digest); found {
		return request, true
	}
	for _, p := range candidates {
		if p.Address.Compare(discovery.Self()) < 0 && p.RateLimit == d.Settings().RateLimit && !d.Peers.IsAvoided(p.Address) {
			request.Peer, request.Download = p.Address, true
			return request, true
		}
	}
	return request, false
}

func (s *Sharer) usablePeers(discovery *peers.Discovery) []peers.Peer {
	return lists.Filter(discovery.Search(), func(p peers.Peer) bool { return !s.Peers.IsAvoided(p.Address) })
}

// copyFromPeer returns only the errors that another source would have too.
func (d *downloader) copyFromPeer(ctx context.Context, request peers.Request) error {
	d.asked = append(d.asked, request.Peer)
	for stalls, size := 0, d.transfer.blob.Size; ; {
		request.Offset = d.partial.Size()
		n, err := d.Peers.Copy(ctx, d, request, size-request.Offset)
		if n > 0 && !slices.Contains(d.writers, request.Peer) {
			d.writers = append(d.writers, request.Peer)
		}
		switch {
		case err == nil:
			d.Log.Info("copied from a peer", "digest", request.Digest.String(), "size", size, "peer", request.Peer)
			return nil
		case ctx.Err() != nil || isDiskError(err):
			return err
		case !errors.Is(err, peers.ErrStalled):
			d.Log.Info("cannot copy from a peer, so the next source is tried", "digest", request.Digest.String(), "peer", request.Peer, "cause", err)
			return nil
		}
		// An outage of the uplink stalls the peer too. Giving up on it would make every node download the rest.
		wasDown, err := d.awaitStore(ctx)
		if err != nil {
			return err
		}
		if stalls++; wasDown {
			stalls = 0
		} else if stalls == maxStalls {
			d.Peers.Avoid(request.Peer, peers.ErrStalled)
			return nil
		}
	}
}

// awaitStore returns when an image store answers, and reports whether it had to wait for that.
func (d *downloader) awaitStore(ctx context.Context) (wasDown bool, err error) {
	for deadline := time.Now().Add(d.Store.RetryTimeout); ; wasDown = true {
		if _, err = d.describeFromStore(ctx, d.transfer.blob.Digest); err == nil || errors.Is(err, registry.ErrNotFound) || time.Now().After(deadline) {
			return wasDown, err
		}
		select {
		case <-ctx.Done():
			return wasDown, ctx.Err()
		case <-time.After(d.Store.StallTimeout / 3):
		}
	}
}

func (d *downloader) copyFromStore(ctx context.Context) error {
	d.transfer.fromStore.Store(true)
	blob := d.Store.OpenBlob(ctx, d.transfer.blob)
	defer blob.Close()
	if _, err := blob.Seek(d.partial.Size(), io.SeekStart); err != nil {
		return err
	}
	_, err := io.Copy(d, blob)
	return err
}

// Write appends to the file, and tells the transfer's readers.
func (d *downloader) Write(data []byte) (int, error) {
	n, err := d.partial.Write(data)
	d.transfer.update(func(p *progress) {
		if p.trusted == p.written && d.transfer.fromStore.Load() {
			p.trusted += int64(n)
		}
		p.written += int64(n)
	})
	return n, err
}

func isDiskError(err error) bool {
	_, is := errors.AsType[*fs.PathError](err)
	return is
}
