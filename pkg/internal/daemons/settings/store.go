package settings

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// storedAtAnnotation gives the immutable copy of a ConfigMap or Secret a new resource version whenever it is stored.
const storedAtAnnotation = "apps.yurtadm.io/stored-at"

// Live is a ConfigMap or a Secret as read from the cluster.
type Live struct {
	*Content
	// Edited is true if someone other than yurtadm has written some of its data.
	Edited bool
}

// Read returns nil if the object does not exist.
func Read(ctx context.Context, api client.Reader, r Ref) (*Live, error) {
	object := newObject(r.Kind)
	if err := api.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: r.Name}, object); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read %s: %w", r, err)
	} else if err != nil || ContentOf(object) == nil {
		return nil, nil //nolint:nilerr // It does not exist.
	}
	return &Live{ContentOf(object), slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != kube.FieldManager && entry.FieldsV1 != nil &&
			(bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:data"`)) || bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:binaryData"`)))
	})}, nil
}

// FindMissing returns the refs that do not exist in the cluster.
func FindMissing(ctx context.Context, api client.Reader, refs []Ref) (missing []Ref, err error) {
	for _, r := range refs {
		if live, err := Read(ctx, api, r); err != nil {
			return nil, err
		} else if live == nil {
			missing = append(missing, r)
		}
	}
	return missing, nil
}

// Store writes the copies in refs whose content is in the set. Call it before a template references them, so
// that no pod has to wait. Call it again afterwards, so that a concurrent Prune does not leave them deleted.
func (s Set) Store(ctx context.Context, api *kube.Client, refs ...Ref) error {
	var copies []client.Object
	for _, r := range refs {
		if content := s.Find(r); content != nil && content.CopyRef == r {
			object := content.Copy()
			object.SetAnnotations(map[string]string{storedAtAnnotation: time.Now().UTC().Format(time.RFC3339Nano)})
			copies = append(copies, object)
		}
	}
	return Apply(ctx, api, copies...)
}

// Apply writes ConfigMaps and Secrets.
func Apply(ctx context.Context, api *kube.Client, typed ...client.Object) error {
	objects, err := kube.ToUnstructured(typed...)
	if err != nil {
		return err
	}
	return api.ApplyAll(ctx, objects)
}

// Prune deletes the copies that are not in the result of the function needed, and returns the deleted ones. It lists
// the copies first, and skips any that has been written since. So a copy that gets referenced in the meantime is either
// kept, or created again by the second call of Store.
func Prune(ctx context.Context, api client.Client, needed func(context.Context) ([]Ref, error)) (deleted []Ref, err error) {
	copies := map[Ref]*metav1.PartialObjectMetadata{}
	for _, kind := range []Kind{ConfigMap, Secret} {
		list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: string(kind) + "List"}}
		if err := api.List(ctx, list, client.MatchingLabels{CopyLabel: copyFormat}); err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			item.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: string(kind)}
			copies[Ref{kind, item.Namespace, item.Name}] = &item
		}
	}
	keep, err := needed(ctx)
	if err != nil {
		return nil, err
	}
	for r, object := range copies {
		// A user who creates their own object from a copy may leave the label on it.
		if !r.IsCopy() || slices.Contains(keep, r) {
			continue
		}
		switch err := api.Delete(ctx, object, client.Preconditions{ResourceVersion: &object.ResourceVersion}); {
		case err == nil:
			deleted = append(deleted, r)
		case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
			return nil, fmt.Errorf("delete %s: %w", r, err)
		}
	}
	return SortUnique(deleted), nil
}
