package kube

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Drift is how an object in the cluster differs from the one that was applied.
type Drift struct {
	Missing bool
	// EditedFields has the paths of the fields that somebody else has changed or removed.
	EditedFields []string
	// CheckErr is the error that prevented the check for edits.
	CheckErr error
	// Repair is what to apply to undo the drift.
	Repair *unstructured.Unstructured
}

// DetectDrift returns the drift of each object, and changes nothing. It looks for edits only in the objects
// for whose index checkEdits returns true.
func (c *Client) DetectDrift(ctx context.Context, objects Objects, checkEdits func(int) bool) ([]Drift, error) {
	drifts := make([]Drift, len(objects))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, object := range objects {
		group.Go(func() error {
			live, err := c.withDefaultNamespace(object)
			if err == nil {
				err = c.Get(ctx, client.ObjectKeyFromObject(live), live)
			}
			switch {
			case IsNotFoundOrNoMatch(err):
				drifts[i] = Drift{Missing: true, Repair: object}
			case err != nil:
				return err
			case checkEdits(i) && live.GetDeletionTimestamp() == nil:
				drifts[i] = c.detectEdits(ctx, object, live)
			}
			return nil
		})
	}
	return drifts, group.Wait()
}

// detectEdits uses a dry run to find what applying an object again would revert. A value that differs while
// yurtadm still owns it is not an edit: the server has normalized it, or a chart generates it on each render.
func (c *Client) detectEdits(ctx context.Context, object, live *unstructured.Unstructured) Drift {
	wanted := object.DeepCopy()
	wanted.SetNamespace(live.GetNamespace())
	if isSecret(wanted) {
		mergeStringData(wanted)
	}
	result, err := c.dryRun(ctx, wanted)
	edited := editedFields(err)
	if apierrors.IsConflict(err) {
		result, err = c.dryRun(ctx, wanted, client.ForceOwnership)
	}
	if err == nil {
		edited = append(edited, removedFields("", wanted.Object, result.Object, live.Object)...)
	}
	if len(edited) == 0 {
		return Drift{CheckErr: err}
	}
	slices.Sort(edited)
	if isSecret(wanted) {
		keepUnedited(wanted, live, edited)
	}
	return Drift{EditedFields: slices.Compact(edited), Repair: wanted}
}

func (c *Client) dryRun(ctx context.Context, object *unstructured.Unstructured, options ...client.ApplyOption) (*unstructured.Unstructured, error) {
	result := object.DeepCopy()
	return result, c.Apply(ctx, client.ApplyConfigurationFromUnstructured(result), append(options, client.DryRunAll)...)
}

// editedFields returns the fields of an apply's conflict, other than those that controllers are meant
// to set: an autoscaler's replicas, an aggregated role's rules and an injected CA.
func editedFields(err error) (fields []string) {
	conflict, is := errors.AsType[*apierrors.StatusError](err)
	if !is || conflict.ErrStatus.Details == nil {
		return nil
	}
	for _, cause := range conflict.ErrStatus.Details.Causes {
		by := func(manager string) bool { return strings.Contains(cause.Message, fmt.Sprintf("with %q", manager)) }
		intended := by(FieldManager) || by("kube-controller-manager") || by("clusterrole-aggregation-controller") || strings.HasSuffix(cause.Field, ".caBundle")
		if cause.Type == metav1.CauseTypeFieldManagerConflict && !intended {
			fields = append(fields, cause.Field)
		}
	}
	return fields
}

// removedFields returns the paths of wanted that are in an apply's result and not in the live object.
// Nobody owns a removed field, so it causes no conflict.
func removedFields(path string, wanted, result, live any) (paths []string) {
	if wanted == nil || result == nil {
		return nil
	}
	switch result := result.(type) {
	case map[string]any:
		wantedFields, _ := wanted.(map[string]any)
		liveFields, _ := live.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(wantedFields)) {
			paths = append(paths, removedFields(path+"."+key, wantedFields[key], result[key], liveFields[key])...)
		}
		if len(result) > 0 {
			return paths
		}
	case []any:
		liveItems, _ := live.([]any)
		if len(result) > len(liveItems) {
			return []string{path}
		}
		// Items that others have added shift the positions, so compare with the result instead of wanted.
		for i := 0; len(result) == len(liveItems) && i < len(result); i++ {
			paths = append(paths, removedFields(fmt.Sprintf("%s[%d]", path, i), result[i], result[i], liveItems[i])...)
		}
		return paths
	}
	if live == nil {
		return []string{path}
	}
	return nil
}

func isSecret(object *unstructured.Unstructured) bool {
	return object.GroupVersionKind().GroupKind().String() == "Secret"
}

// KeepSecretValues gives the keys of a Secret the values that they have in live. It does not change other kinds.
func KeepSecretValues(object, live *unstructured.Unstructured) {
	if isSecret(object) {
		mergeStringData(object)
		keepUnedited(object, live, nil)
	}
}

// mergeStringData moves a Secret's stringData into data, as the server would, since edits are made to data.
func mergeStringData(secret *unstructured.Unstructured) {
	texts, _ := secret.Object["stringData"].(map[string]any)
	data, _ := secret.Object["data"].(map[string]any)
	if data == nil {
		data = map[string]any{}
	}
	for key, value := range texts {
		text, _ := value.(string)
		data[key] = base64.StdEncoding.EncodeToString([]byte(text))
		secret.Object["data"] = data
	}
	delete(secret.Object, "stringData")
}

// keepUnedited preserves a password that a chart has generated, when another part of its Secret is repaired.
func keepUnedited(secret, live *unstructured.Unstructured, edited []string) {
	data, _ := secret.Object["data"].(map[string]any)
	liveData, _ := live.Object["data"].(map[string]any)
	for key := range data {
		if value, has := liveData[key]; has && !slices.Contains(edited, ".data."+key) {
			data[key] = value
		}
	}
}
