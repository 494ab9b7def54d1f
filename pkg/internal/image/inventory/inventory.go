// Package inventory lists and compares the contents of cluster images.
package inventory

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// Summary describes a cluster image as a whole.
type Summary struct {
	Name          string   `json:"name"`
	Digest        v1.Hash  `json:"digest"`
	Kubernetes    string   `json:"kubernetes,omitempty"`
	Architectures []string `json:"architectures"`
	// Size is the total size of all blobs in bytes.
	Size       int64 `json:"size"`
	Signatures int   `json:"signatures"`
}

// Inventory lists the contents of a cluster image.
type Inventory struct {
	Summary
	Labels map[string]string `json:"labels,omitempty"`
	Env    map[string]string `json:"env,omitempty"`
	// Launch names the applications that the image installs, in order.
	Launch     []string    `json:"launch,omitempty"`
	Commands   []string    `json:"commands,omitempty"`
	Components []Component `json:"components"`

	blobs []v1.Descriptor
}

// Kind is the type of a component.
type Kind string

// The kinds.
const (
	File        Kind = "file"
	Container   Kind = "container"
	Manifest    Kind = "manifest"
	Daemon      Kind = "daemon"
	Application Kind = "application"
	// Settings represents Kubernetes, Labels, Env, Launch and Commands in a comparison.
	Settings Kind = "settings"
)

// Component is one part of an image.
type Component struct {
	Kind Kind `json:"kind"`
	// Name is a file's path, a container's repository, or else the name in the Kubefile.
	Name string `json:"name"`
	// Version is a container's tag, the image tags in a manifest, or the version of a Go program.
	Version string `json:"version,omitempty"`
	// Digest is the digest of an uncompressed file, a container's index, or a manifest's text.
	Digest v1.Hash `json:"digest"`
	// Size is the component's size in the image, in bytes.
	Size int64 `json:"size,omitempty"`

	// The remaining fields are set only for files. Role selects the hosts that get the file: control planes, nodes,
	// or all if it is empty. Module is the Go module of a program.
	Arch   string     `json:"arch,omitempty"`
	Role   image.Role `json:"role,omitempty"`
	Mode   string     `json:"mode,omitempty"`
	Module string     `json:"module,omitempty"`
}

// Load returns the inventory of the image that ref refers to. It reads no file and no layer.
func Load(ctx context.Context, ref string, opts source.Options) (*Inventory, error) {
	c, err := source.OpenMetadata(ctx, ref, opts)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	inv, err := newInventory(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	return inv, nil
}

func newInventory(ctx context.Context, c *source.ClusterImage) (*Inventory, error) {
	img := c.Image
	blobs, err := image.Walk(ctx, c.Blobs, img.Root)
	if err != nil {
		return nil, err
	}
	inv := &Inventory{
		Summary: Summary{
			Name: img.Name, Digest: img.Root.Digest, Kubernetes: img.Kubernetes,
			Architectures: img.Architectures(), Size: totalSize(blobs), Signatures: len(c.Signatures),
		},
		Labels: img.Labels, Env: img.Env, Launch: img.Launch, Commands: img.Commands, Components: []Component{}, blobs: blobs,
	}
	for _, arch := range inv.Architectures {
		for _, file := range img.FilesFor(arch) {
			module, version, _ := strings.Cut(file.Module, "@")
			inv.Components = append(inv.Components, Component{
				Kind: File, Name: file.Path, Version: version, Digest: file.Digest, Size: file.Blob.Size,
				Arch: arch, Role: file.Role, Mode: file.Mode.String(), Module: module,
			})
		}
	}
	for _, ctr := range img.Containers {
		parts, err := image.Walk(ctx, c.Blobs, ctr.Root)
		if err != nil {
			return nil, err
		}
		inv.Components = append(inv.Components, Component{Kind: Container, Name: container.Repository(ctr), Version: tag(ctr), Digest: ctr.Root.Digest, Size: totalSize(parts)})
	}
	inv.addManifests(Manifest, img.Manifests, img.Containers)
	inv.addManifests(Daemon, img.Daemons, img.Containers)
	for _, app := range img.Applications {
		component := Component{Kind: Application, Name: app.Name}
		text, err := json.Marshal(app) // As in the image, so that every yurtadm computes the same digest.
		if err != nil {
			return nil, err
		}
		for _, file := range img.AllFiles() {
			if strings.HasPrefix(file.Path, app.Dir()+"/") {
				text = fmt.Appendf(text, "%q %s", file.Path, file.Digest)
				component.Size += file.Blob.Size
			}
		}
		component.Digest = textDescriptor(string(text)).Digest
		inv.Components = append(inv.Components, component)
	}
	return inv, nil
}

func (inv *Inventory) addManifests(kind Kind, manifests []image.Manifest, containers []image.ContainerImage) {
	for _, m := range manifests {
		var tags []string
		for _, c := range containers {
			if strings.Contains(m.YAML, c.PinnedName()) && !slices.Contains(tags, tag(c)) {
				tags = append(tags, tag(c))
			}
		}
		text := textDescriptor(m.YAML)
		inv.Components = append(inv.Components, Component{Kind: kind, Name: m.Name, Version: strings.Join(tags, ","), Digest: text.Digest, Size: text.Size})
	}
}

func tag(c image.ContainerImage) string {
	return strings.TrimPrefix(c.Name, container.Repository(c)+":")
}

func textDescriptor(text string) v1.Descriptor { return image.MemoryBlobs{}.Add("", []byte(text)) }

func totalSize(blobs []v1.Descriptor) (size int64) {
	for _, blob := range blobs {
		size += blob.Size
	}
	return size
}

// List summarizes the images of a local store, under the names that they have there.
func List(ctx context.Context, store source.LocalStore) ([]Summary, error) {
	names, err := store.Names()
	if err != nil {
		return nil, err
	}
	summaries := make([]Summary, len(names))
	for i, name := range names {
		inv, err := Load(ctx, name, source.Options{LocalStore: store})
		if err != nil {
			return nil, err
		}
		summaries[i], summaries[i].Name = inv.Summary, name
	}
	return summaries, nil
}
