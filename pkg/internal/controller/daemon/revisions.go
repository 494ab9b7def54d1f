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

// rejectionRetryInterval is when to retry after a rejection that may end without a change of the spec,
// such as an exceeded quota.
const rejectionRetryInterval = time.Minute

// revision is one distinct template.
type revision struct {
	*rollout.Revision
	template *corev1.PodTemplateSpec
	// data is the template as it is stored. Equal templates have equal data.
	data string
	// stored is nil for a revision that is first seen while the daemon is being deleted.
	stored *appsv1.ControllerRevision
}

// configError is a problem in the spec or the cluster that is reported in status, and not in the log.
type configError string

func (r configError) Error() string { return string(r) }

// splitConfigError returns the message of a configError, and any other error unchanged.
func splitConfigError(err error) (string, error) {
	if configErr, ok := errors.AsType[configError](err); ok {
		return string(configErr), nil
	}
	return "", err
}

// encodeTemplate sorts the keys. A ControllerRevision's data is immutable, byte for byte, and any
// strategic merge patch of the object sorts them, such as the garbage collector's patch when it
// orphans.
func encodeTemplate(template *corev1.PodTemplateSpec) ([]byte, error) {
	stored := &corev1.PodTemplate{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodTemplate"}, Template: *template}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(stored)
	if err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

func (objs *daemonObjects) addRevision(name string, template *corev1.PodTemplateSpec, stored *appsv1.ControllerRevision) error {
	data, err := encodeTemplate(template)
	if err != nil {
		return err
	}
	objs.revisions[name] = &revision{rollout.NewRevision(name, template), template, string(data), stored}
	return nil
}

// resolveTargetRevisions finds the target revision of each subset.
func (objs *daemonObjects) resolveTargetRevisions(ctx context.Context, base *corev1.PodTemplateSpec) error {
	patches := map[string]*runtime.RawExtension{v1alpha1.DefaultSubset: nil}
	for _, subset := range objs.daemon.Spec.Subsets {
		patches[subset.Name] = subset.Patch
	}
	objs.targetRevisions = map[string]rollout.Target{}
	for _, subset := range slices.Sorted(maps.Keys(patches)) {
		template, err := applyPatch(base, patches[subset])
		if err != nil {
			objs.targetRevisions[subset] = rollout.Target{Problem: fmt.Sprintf("the patch does not apply: %.500s", strings.ReplaceAll(err.Error(), "\n", "; "))}
			continue
		}
		name, err := objs.resolveRevision(ctx, template)
		problem, err := splitConfigError(err)
		if err != nil {
			return fmt.Errorf("subset %s: %w", subset, err)
		}
		objs.targetRevisions[subset] = rollout.Target{Revision: name, Problem: problem}
	}
	return nil
}

// resolveRevision returns the name of a template's revision, and stores the revision if it is new.
// Whole templates are compared, so a hash collision only results in a different name.
func (objs *daemonObjects) resolveRevision(ctx context.Context, template *corev1.PodTemplateSpec) (string, error) {
	template = canonicalize(template)
	data, err := encodeTemplate(template)
	if err != nil {
		return "", err
	}
	var number int64
	for _, name := range slices.Sorted(maps.Keys(objs.revisions)) {
		known := objs.revisions[name]
		if known.data == string(data) {
			return name, nil
		}
		if known.stored != nil {
			number = max(number, known.stored.Revision)
		}
	}
	for collisions := 0; ; collisions++ {
		name := revisionName(objs.id, data, collisions)
		if objs.revisions[name] != nil {
			continue
		}
		stored, err := objs.storeRevision(ctx, name, number+1, template, data)
		if apierrors.IsAlreadyExists(err) {
			continue
		}
		if err == nil {
			err = objs.addRevision(name, template, stored)
		}
		if err != nil {
			return "", err
		}
		return name, nil
	}
}

// revisionName begins with a letter so that YAML never reads it as a number. id identifies the daemon.
func revisionName(id string, data []byte, collisions int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", id, collisions, data))
	return fmt.Sprintf("r%x", sum)[:10]
}

// storeRevision creates a ControllerRevision, after a dry run of the revision's DaemonSet has
// succeeded. That is the only validation that a template needs.
func (objs *daemonObjects) storeRevision(ctx context.Context, name string, number int64, template *corev1.PodTemplateSpec, data []byte) (*appsv1.ControllerRevision, error) {
	if objs.isDeleting() {
		return nil, nil
	}
	if child := objs.newRevisionDaemonSet(name, template); objs.childDaemonSets[child.Name] == nil {
		if err := objs.client.Create(ctx, child, client.DryRunAll); err != nil {
			return nil, objs.wrapRejection("the pod template was rejected", err)
		}
	}
	stored := &appsv1.ControllerRevision{
		ObjectMeta: objs.childMeta(name, map[string]string{v1alpha1.HistoryLabel: objs.id, v1alpha1.RevisionLabel: name}),
		Data:       runtime.RawExtension{Raw: data},
		Revision:   number,
	}
	return stored, objs.client.Create(ctx, stored)
}

// wrapRejection converts a rejection by the API server to a configError, and returns other errors unchanged.
func (objs *daemonObjects) wrapRejection(what string, err error) error {
	if !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) && !apierrors.IsBadRequest(err) {
		return err
	}
	// An invalid field stays invalid until the spec changes. An admission policy's denial has no field, so
	// it is retried.
	status, _ := errors.AsType[*apierrors.StatusError](err)
	if status == nil || status.ErrStatus.Details == nil ||
		!slices.ContainsFunc(status.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool { return cause.Field != "" }) {
		objs.retryAt = time.Now().Add(rejectionRetryInterval)
	}
	return configError(fmt.Sprintf("%s: %.500s", what, err))
}
