package retired

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// InventoryConfigMap in kube-system lists what each image has installed. The image store cannot tell that for long,
// because it deletes unused images.
const InventoryConfigMap = "yurtadm-inventory"

const (
	inventoryFormat  = "yurtadm.io/v1alpha1"
	inventoryKey     = "inventory.json.gz"
	maxInventorySize = 64 << 20
)

type inventory struct {
	APIVersion string `json:"apiVersion"`
	// Images are in the order in which they were added.
	Images []imageContents `json:"images"`
}

// imageContents is what an image installs.
type imageContents struct {
	Digest string `json:"digest"`
	// Components are its daemons and per-pool applications. They link a version override to its image.
	Components []component `json:"components,omitempty"`
	Objects    []entry     `json:"objects,omitempty"`
}

type component struct {
	Key string `json:"key"`
	// Version is empty for an application.
	Version string `json:"version,omitempty"`
}

// entry is one object that an image installs.
type entry struct {
	ID
	// Application is empty for the image's manifests and daemons.
	Application string `json:"application,omitempty"`
	// ReleaseNamespace is set if the application is a chart.
	ReleaseNamespace string `json:"releaseNamespace,omitempty"`
	PodNetwork       bool   `json:"podNetwork,omitempty"`
	// MaybeNeverInstalled is set if the image is only known from the image store, and may never have been installed.
	MaybeNeverInstalled bool `json:"unconfirmed,omitempty"`
}

func (i *inventory) find(digest string) *imageContents {
	return lists.Find(i.Images, func(known *imageContents) bool { return known.Digest == digest })
}

// add merges each image with what is already listed for it, because the objects of its applications depend on the
// variables that they were rendered with.
func (i *inventory) add(images ...imageContents) {
	for _, img := range images {
		if i.find(img.Digest) == nil {
			i.Images = append(i.Images, imageContents{Digest: img.Digest})
		}
		known := i.find(img.Digest)
		known.Components, known.Objects = appendNew(known.Components, img.Components), appendNew(known.Objects, img.Objects)
	}
}

func appendNew[T comparable](items, more []T) []T {
	seen := sets.New(items...)
	for _, item := range more {
		if !seen.Has(item) {
			seen.Insert(item)
			items = append(items, item)
		}
	}
	return items
}

// compact leaves the images in use as they are, except for the objects that they no longer define and that are gone.
// Of any other image it keeps the digest while the store has it, and each remaining object that no later image lists.
// isWanted reports whether an image in use defines an object.
func (i *inventory) compact(inUse, inStore sets.Set[string], isGone func(entry) bool, isWanted func(entry) bool) {
	listed := sets.New[entry]()
	for at := range slices.Backward(i.Images) {
		img := &i.Images[at]
		img.Objects = lists.Filter(img.Objects, func(e entry) bool {
			return !isGone(e) && (inUse.Has(img.Digest) || inStore.Has(img.Digest) || !isWanted(e) && !listed.Has(e))
		})
		listed.Insert(img.Objects...)
	}
	i.Images = lists.Filter(i.Images, func(img imageContents) bool {
		return len(img.Objects) > 0 || inUse.Has(img.Digest) || inStore.Has(img.Digest)
	})
}

func decodeInventory(data []byte) (i inventory, err error) {
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(text, maxInventorySize)).Decode(&i)
	}
	const name = "the ConfigMap kube-system/" + InventoryConfigMap
	switch {
	case err != nil:
		return i, fmt.Errorf("%s is corrupt: %w\ndelete it; yurtadm apply creates it again from the images in the image store", name, err)
	case i.APIVersion != inventoryFormat:
		return i, fmt.Errorf("%s has the format %q\nuse a newer yurtadm", name, i.APIVersion)
	}
	return i, nil
}

func (i *inventory) encode() ([]byte, error) {
	var data bytes.Buffer
	text := gzip.NewWriter(&data)
	err := errors.Join(json.NewEncoder(text).Encode(inventory{inventoryFormat, i.Images}), text.Close())
	return data.Bytes(), err
}

// readInventory returns an empty inventory, and a ConfigMap without a resource version, if there is none.
func readInventory(ctx context.Context, api client.Reader) (inventory, *corev1.ConfigMap, error) {
	configMap := &corev1.ConfigMap{ObjectMeta: render.KubeSystemMeta(InventoryConfigMap)}
	if err := api.Get(ctx, client.ObjectKeyFromObject(configMap), configMap); err != nil {
		return inventory{}, configMap, client.IgnoreNotFound(err)
	}
	i, err := decodeInventory(configMap.BinaryData[inventoryKey])
	return i, configMap, err
}

func editInventory(ctx context.Context, api client.Client, edit func(*inventory)) error {
	return retry.OnError(retry.DefaultBackoff, kube.IsConflictOrAlreadyExists, func() error {
		stored, configMap, err := readInventory(ctx, api)
		if err != nil {
			return err
		}
		var edited inventory
		edited.add(stored.Images...)
		if edit(&edited); equality.Semantic.DeepEqual(edited.Images, stored.Images) {
			return nil
		}
		data, err := edited.encode()
		if err != nil {
			return err
		}
		if configMap.BinaryData = map[string][]byte{inventoryKey: data}; configMap.ResourceVersion == "" {
			return api.Create(ctx, configMap)
		}
		return api.Update(ctx, configMap)
	})
}
