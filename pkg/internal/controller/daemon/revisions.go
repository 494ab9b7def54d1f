package daemon

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// refusalRetry is how long a refusal stands that may end without a change of the spec, such as a quota's.
const refusalRetry = time.Minute

// revision is one distinct template.
type revision struct {
	*rollout.Revision
	template *corev1.PodTemplateSpec
	// data is the template as it is stored. Equal templates have equal data.
	data string
	// stored is nil for a revision that is first seen while the daemon is being deleted.
	stored *appsv1.ControllerRevision
}

// refusal is a fault of the spec or the cluster that belongs in status, and not in the log.
type refusal string

func (r refusal) Error() string { return string(r) }

// asRefusal returns the text of a refusal, and any other error as it is.
func asRefusal(err error) (string, error) {
	if refused, ok := errors.AsType[refusal](err); ok {
		return string(refused), nil
	}
	return "", err
}

// encodeTemplate sorts the keys. A ControllerRevision's data may not change by a byte, and any
// strategic merge patch of the object sorts them, such as the garbage collector's when it orphans.
func encodeTemplate(template *corev1.PodTemplateSpec) ([]byte, error) {
	stored := &corev1.PodTemplate{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodTemplate"}, Template: *template}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(stored)
	if err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func (inv *inventory) remember(name string, template *corev1.PodTemplateSpec, stored *appsv1.ControllerRevision) error {
	data, err := encodeTemplate(template)
	if err != nil {
		return err
	}
	inv.revisions[name] = &revision{rollout.NewRevision(name, template), template, string(data), stored}
	return nil
}

// resolveTargets finds the revision that the spec asks of each subset.
func (inv *inventory) resolveTargets(ctx context.Context, base *corev1.PodTemplateSpec) error {
	patches := map[string]*runtime.RawExtension{v1alpha1.DefaultSubset: nil}
	for _, subset := range inv.daemon.Spec.Subsets {
		patches[subset.Name] = subset.Patch
	}
	inv.targets = map[string]rollout.Target{}
	for _, subset := range slices.Sorted(maps.Keys(patches)) {
		template, err := applyPatch(base, patches[subset])
		if err != nil {
			inv.targets[subset] = rollout.Target{Problem: fmt.Sprintf("the patch does not apply: %.500s", strings.ReplaceAll(err.Error(), "\n", "; "))}
			continue
		}
		name, err := inv.resolve(ctx, template)
		problem, err := asRefusal(err)
		if err != nil {
			return fmt.Errorf("subset %s: %w", subset, err)
		}
		inv.targets[subset] = rollout.Target{Revision: name, Problem: problem}
	}
	return nil
}

// resolve returns the name of a template's revision, and stores the revision if it is new.
// Templates are compared whole, so two with the same hash only get different names.
func (inv *inventory) resolve(ctx context.Context, template *corev1.PodTemplateSpec) (string, error) {
	template = canonical(template)
	data, err := encodeTemplate(template)
	if err != nil {
		return "", err
	}
	var number int64
	for _, name := range slices.Sorted(maps.Keys(inv.revisions)) {
		known := inv.revisions[name]
		if known.data == string(data) {
			return name, nil
		}
		if known.stored != nil {
			number = max(number, known.stored.Revision)
		}
	}
	for collisions := 0; ; collisions++ {
		name := revisionName(inv.id, data, collisions)
		if inv.revisions[name] != nil {
			continue
		}
		stored, err := inv.store(ctx, name, number+1, template, data)
		if apierrors.IsAlreadyExists(err) {
			continue
		}
		if err == nil {
			err = inv.remember(name, template, stored)
		}
		if err != nil {
			return "", err
		}
		return name, nil
	}
}

// revisionName begins with a letter so that YAML never reads it as a number.
func revisionName(id string, data []byte, collisions int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", id, collisions, data))
	return fmt.Sprintf("r%x", sum)[:10]
}

// store writes a ControllerRevision, once the API server has said that it would accept the
// revision's DaemonSet. That is all the validation that a template needs.
func (inv *inventory) store(ctx context.Context, name string, number int64, template *corev1.PodTemplateSpec, data []byte) (*appsv1.ControllerRevision, error) {
	if inv.deleting() {
		return nil, nil
	}
	if child := inv.runner(name, template); inv.children[child.Name] == nil {
		if err := inv.client.Create(ctx, child, client.DryRunAll); err != nil {
			return nil, inv.explain("the pod template is refused", err)
		}
	}
	stored := &appsv1.ControllerRevision{
		ObjectMeta: inv.childMeta(name, map[string]string{v1alpha1.HistoryLabel: inv.id, v1alpha1.RevisionLabel: name}),
		Data:       runtime.RawExtension{Raw: data},
		Revision:   number,
	}
	return stored, inv.client.Create(ctx, stored)
}

// explain turns the API server's answer into a refusal, if it is one.
func (inv *inventory) explain(what string, err error) error {
	if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) && !apierrors.IsBadRequest(err) {
		return err
	}
	// A fault in a field lasts as long as the spec. An admission policy's verdict names no field.
	status, _ := errors.AsType[*apierrors.StatusError](err)
	if status == nil || status.ErrStatus.Details == nil ||
		!slices.ContainsFunc(status.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool { return cause.Field != "" }) {
		inv.expires = time.Now().Add(refusalRetry)
	}
	return refusal(fmt.Sprintf("%s: %.500s", what, err))
}
