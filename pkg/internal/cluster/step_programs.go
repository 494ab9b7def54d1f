package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const programDir = "/usr/local/bin/"

// imageFiles returns the files of the image that a host's role and CPU need.
func (r *run) imageFiles(m *machine) []image.File {
	return filter(r.image.Files[m.facts.Arch], func(file image.File) bool { return m.ControlPlane || file.Role == image.AllHosts })
}

// program returns a program of the image, which checkInstallable has seen to be there.
func (r *run) program(m *machine, name string) image.File {
	return *find(r.imageFiles(m), func(file *image.File) bool { return file.Path == programDir+name })
}

// hostFile returns a file of an image that is unpacked as it is sent.
func hostFile(ctx context.Context, blobs image.Blobs, file image.File) host.File {
	return host.File{
		Path: file.Path, Mode: file.Mode, Size: file.Size, SHA256: file.Digest.Hex,
		Open: func() (io.ReadCloser, error) {
			r, w := io.Pipe()
			go func() { w.CloseWithError(file.Unpack(ctx, w, blobs)) }()
			return r, nil
		},
	}
}

// keptBlobs reads each blob once for all hosts, and keeps it in memory.
type keptBlobs struct {
	from image.Blobs
	mu   sync.Mutex
	kept map[v1.Hash][]byte
}

// Open implements image.Blobs.
func (b *keptBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kept[digest] == nil {
		blob, err := b.from.Open(ctx, digest)
		if err != nil {
			return nil, err
		}
		defer blob.Close()
		data, err := io.ReadAll(blob)
		if err != nil {
			return nil, err
		}
		b.kept[digest] = data
	}
	return io.NopCloser(bytes.NewReader(b.kept[digest])), nil
}

// startYurtNode sends the one program that goes by SSH. It fetches all the others.
func (r *run) startYurtNode(on []*machine) *step {
	var planes []netip.Addr
	for _, plane := range controlPlanes(r.record.spec) {
		planes = append(planes, r.record.member(plane.Address).IP)
	}
	blobs := &keptBlobs{from: r.blobs, kept: map[v1.Hash][]byte{}}
	return runService(on, "yurt-node", func(ctx context.Context, m *machine, s *service) {
		addYAML(&s.followed, nodeconfig.File, nodeconfig.Config{
			APIVersion: nodeconfig.APIVersion, Kind: nodeconfig.Kind,
			Address: m.ip, ControlPlanes: planes, ServeStore: m.ControlPlane,
		})
		if r.pki != nil {
			s.followed.add(nodeconfig.CACert, 0o644, r.pki.CA.Public, nil)
		} else {
			s.followed.add(nodeconfig.CACert, 0o644, r.ca(), nil)
		}
		s.settings.files = append(s.settings.files, hostFile(ctx, blobs, r.program(m, "yurt-node")))
	})
}

func (r *run) installPrograms(on []*machine) *step {
	return &step{
		Name: "install programs", On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			var set fileSet
			for _, file := range r.imageFiles(m) {
				set.files = append(set.files, hostFile(ctx, r.blobs, file))
			}
			return set.inPlace(ctx, m)
		},
		Do: func(ctx context.Context, m *machine) error {
			list, err := json.Marshal(r.imageFiles(m))
			if err != nil {
				return err
			}
			fetch := host.Cmd(nodeconfig.Program, "fetch")
			fetch.Stdin = bytes.NewReader(list)
			return withLog(ctx, m, "yurt-node", m.conn.Run(ctx, fetch))
		},
	}
}

// checkInstallable refuses an image from which no cluster can be made.
func checkInstallable(img *image.Image) error {
	for arch, files := range img.Files {
		for _, name := range []string{"yurt-node", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "kubelet", "kubeadm"} {
			file := find(files, func(file *image.File) bool { return file.Path == programDir+name })
			if file == nil || file.Role != image.AllHosts && name != "kubeadm" {
				return fmt.Errorf("the image %s has no %s for %s hosts\nbuild it FROM an edge image", img.Name, programDir+name, arch)
			}
		}
	}
	for _, repository := range bootImages(true) {
		if containerName(img, repository) == "" {
			return fmt.Errorf("the image %s has no container image %s\nbuild it FROM an edge image", img.Name, repository)
		}
	}
	return nil
}
