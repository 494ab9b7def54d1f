package manifest

import (
	"cmp"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

const (
	daemonSetKind       = "DaemonSet"
	unitedDaemonSetKind = "UnitedDaemonSet"
)

// IsDaemon reports whether the object is a DaemonSet or a UnitedDaemonSet.
func (o Object) IsDaemon() bool {
	kind := o.GroupVersionKind()
	return kind == appsv1.SchemeGroupVersion.WithKind(daemonSetKind) || kind == v1alpha1.GroupVersion.WithKind(unitedDaemonSetKind)
}

// ToUnitedDaemonSet returns a daemon as a UnitedDaemonSet with a namespace and a template.
func (o Object) ToUnitedDaemonSet() (Object, error) {
	daemon, err := o.decodeDaemon()
	switch {
	case err != nil: // It is wrapped below.
	case daemon.Name == "":
		err = errors.New("it has no name")
	case daemon.Spec.Template == nil || len(daemon.Spec.Template.Spec.Containers) == 0:
		err = errors.New("a daemon in an image needs a template with a container")
	default:
		daemon.Namespace = cmp.Or(daemon.Namespace, metav1.NamespaceDefault)
		var fields map[string]any
		if fields, err = runtime.DefaultUnstructuredConverter.ToUnstructured(daemon); err == nil {
			o.Object = fields
			return o, nil
		}
	}
	return o, fmt.Errorf("%s: %s %s: %w", o.Location(), o.GetKind(), o.GetName(), err)
}

func (o Object) decodeDaemon() (*v1alpha1.UnitedDaemonSet, error) {
	daemon := &v1alpha1.UnitedDaemonSet{}
	if o.GetKind() == unitedDaemonSetKind {
		return daemon, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(o.Object, daemon, true)
	}
	var plain appsv1.DaemonSet
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(o.Object, &plain, true); err != nil {
		return nil, err
	}
	daemon.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(unitedDaemonSetKind))
	daemon.ObjectMeta = metav1.ObjectMeta{Name: plain.Name, Namespace: plain.Namespace, Labels: plain.Labels, Annotations: plain.Annotations}
	daemon.Spec = v1alpha1.UnitedDaemonSetSpec{
		Template:             &plain.Spec.Template,
		Strategy:             strategyOf(plain.Spec),
		RevisionHistoryLimit: plain.Spec.RevisionHistoryLimit,
	}
	return daemon, nil
}

func strategyOf(spec appsv1.DaemonSetSpec) v1alpha1.Strategy {
	var strategy v1alpha1.Strategy
	if spec.MinReadySeconds > 0 {
		strategy.MinReadySeconds = &spec.MinReadySeconds
	}
	switch rolling := spec.UpdateStrategy.RollingUpdate; {
	case spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType:
		strategy.Type = v1alpha1.StrategyOnRequest
	case rolling == nil: // The UnitedDaemonSet's defaults apply.
	// A DaemonSet sets both maxSurge and maxUnavailable, with one at zero. A UnitedDaemonSet sets only the non-zero
	// one.
	case rolling.MaxSurge != nil && rolling.MaxSurge.String() != "0" && rolling.MaxSurge.String() != "0%":
		strategy.MaxSurge = rolling.MaxSurge
	default:
		strategy.MaxUnavailable = rolling.MaxUnavailable
	}
	return strategy
}
