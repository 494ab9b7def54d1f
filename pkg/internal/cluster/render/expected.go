package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Expected is an object that a cluster must have. One of a namespaced kind that names no namespace is in "default".
type Expected struct {
	Object *unstructured.Unstructured
	// Origin is for messages: "yurtadm", "kubeadm", "the image" or "the application NAME".
	Origin string
	// Application is the name of the one that installed the object, if any.
	Application string
	Upkeep      Upkeep
}

// Upkeep says what counts as drift of an object.
type Upkeep int

const (
	// Exact objects have drifted if they are missing, or if a field that they were given is edited.
	Exact Upkeep = iota
	// Present objects only have to exist.
	Present
	// Managed objects have a step of their own, and must not be created from Expected.Object.
	Managed
)

// ObjectsOf returns the objects alone.
func ObjectsOf(expected []Expected) kube.Objects {
	return lists.Map(expected, func(e Expected) *unstructured.Unstructured { return e.Object })
}

// DisplayName returns an object's kind, namespace and name.
func DisplayName(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + path.Join(object.GetNamespace(), object.GetName())
}

// ExpectedObjects returns what a cluster must have by its record and images, in the order of creation.
// It leaves out NodePools, the record, and all that is meant to go away. Of desired it needs Record,
// Image, Pinned and, if applications are installed, Blobs.
func ExpectedObjects(ctx context.Context, desired *state.Desired) ([]Expected, error) {
	installed, err := installedApplications(ctx, desired)
	if err != nil {
		return nil, err
	}
	return ExpectedWith(desired, installed)
}

// ExpectedWith is ExpectedObjects for applications that are already rendered.
func ExpectedWith(desired *state.Desired, installed []launch.Step) ([]Expected, error) {
	system, systemErr := SystemObjects(desired)
	// Which copies must be there follows from what the daemons run.
	system = lists.Filter(system, func(e Expected) bool { return e.Object.GetLabels()[settings.CopyLabel] == "" })
	applications, applicationsErr := stepObjects(installed)
	return lasting(slices.Concat(KubeadmObjects(), system, applications)), errors.Join(systemErr, applicationsErr)
}

// SystemObjects returns yurtadm's settings, the manifests of the cluster's and the pools' images, and the daemons
// with the copies that they name.
func SystemObjects(desired *state.Desired) ([]Expected, error) {
	spec := desired.Record.Spec
	proxy, proxyErr := KubeProxyConfig(spec)
	nodes, nodesErr := NodesConfig(desired.Shared)
	fixed, fixedErr := kube.Untyped(NetworkConfig(spec), dnsService(spec))
	managed, managedErr := kube.Untyped(proxy, nodes, RevokedNodes())
	united, daemonsErr := pinnedDaemons(desired)
	copies, copiesErr := settingsCopies(desired)

	// A pool's image adds only what the cluster lacks, so its objects may date from any earlier image.
	var ofPools []image.Manifest
	for _, pool := range slices.Sorted(maps.Keys(desired.Pinned)) {
		ofPools = append(ofPools, desired.Pinned[pool].Image.Manifests...)
	}
	own, ownErr := DecodeManifests(desired.Image.Manifests)
	all, allErr := DecodeManifests(slices.Concat(desired.Image.Manifests, ofPools))
	if err := errors.Join(proxyErr, nodesErr, fixedErr, managedErr, cmp.Or(ownErr, allErr, daemonsErr, copiesErr)); err != nil {
		return nil, err
	}
	return slices.Concat(
		expect(fixed, Expected{Origin: "yurtadm"}),
		expect(managed, Expected{Origin: "yurtadm", Upkeep: Managed}),
		expect(own, Expected{Origin: "the image"}),
		expect(slices.Concat(all[len(own):], copies, united), Expected{Origin: "the image", Upkeep: Present}),
	), nil
}

func expect(objects kube.Objects, like Expected) []Expected {
	return lists.Map(objects, func(object *unstructured.Unstructured) Expected {
		like.Object = object
		return like
	})
}

// installedApplications renders the applications that are installed with their present
// inputs. The record does not say for which CPU that was, so each is tried.
func installedApplications(ctx context.Context, desired *state.Desired) ([]launch.Step, error) {
	record, planes := desired.Record, state.ControlPlanes(desired.Record.Spec)
	if len(record.Launched) == 0 || len(planes) == 0 {
		return nil, nil
	}
	overrides := Overrides(record.Spec, planes[0], cmp.Or(record.Member(planes[0].Address), &state.Member{}).IP)
	var installed []launch.Step
	for _, arch := range desired.Image.Architectures() {
		plan, err := launch.New(ctx, desired.Image, desired.Blobs, arch, overrides)
		if err != nil {
			return nil, err
		}
		if steps := InstalledSteps(record, plan); len(steps) > len(installed) {
			installed = steps
		}
		if len(installed) == len(plan.Steps) {
			break
		}
	}
	return installed, nil
}

// InstalledSteps returns the steps of a plan that have succeeded with the inputs that they now have.
func InstalledSteps(record *state.Record, plan *launch.Plan) []launch.Step {
	return lists.Filter(plan.Steps, func(step launch.Step) bool {
		return slices.Contains(record.Launched, state.Launched{Name: step.Name, Inputs: step.Inputs})
	})
}

func stepObjects(steps []launch.Step) (all []Expected, err error) {
	for _, step := range steps {
		objects, err := kube.Decode(step.Manifest)
		if err != nil {
			return nil, fmt.Errorf("application %s: %w", step.Name, err)
		}
		all = append(all, expect(objects, Expected{Origin: "the application " + step.Name, Application: step.Name})...)
	}
	return all, nil
}

// lasting drops transient objects. One that is defined twice keeps its first place and gets its last
// content, and only has to exist, as either definition may have been applied last.
func lasting(all []Expected) (kept []Expected) {
	places := map[string]int{}
	for _, e := range lists.Filter(all, func(e Expected) bool { return !isTransient(e.Object) }) {
		key := client.ObjectKey{Namespace: cmp.Or(e.Object.GetNamespace(), metav1.NamespaceDefault), Name: e.Object.GetName()}
		id := e.Object.GroupVersionKind().GroupKind().String() + " " + key.String()
		if at, seen := places[id]; !seen {
			places[id], kept = len(kept), append(kept, e)
		} else if kept[at].Upkeep != Managed {
			kept[at].Object, kept[at].Upkeep = e.Object, Present
		}
	}
	return kept
}

// isTransient reports whether an object is meant to run once or to expire.
func isTransient(object *unstructured.Unstructured) bool {
	if _, hook := object.GetAnnotations()["helm.sh/hook"]; hook || object.GetName() == "" {
		return true
	}
	switch object.GroupVersionKind().GroupKind().String() {
	case "Job.batch", "Event", "Event.events.k8s.io", "CertificateSigningRequest.certificates.k8s.io":
		return true
	case "Pod":
		policy, _, _ := unstructured.NestedString(object.Object, "spec", "restartPolicy")
		return policy != "" && policy != string(corev1.RestartPolicyAlways)
	case "Secret":
		return object.Object["type"] == string(corev1.SecretTypeBootstrapToken)
	}
	return false
}
