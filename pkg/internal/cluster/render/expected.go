package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// ExpectedObject is an object that must exist in the cluster. A namespaced object without a namespace is in "default".
type ExpectedObject struct {
	Object *unstructured.Unstructured
	// DefinedBy is for messages: "yurtadm", "kubeadm", "the image" or "the application NAME".
	DefinedBy string
	// Application is the name of the application that installed the object, if any.
	Application string
	DriftPolicy DriftPolicy
}

// DriftPolicy defines what counts as drift of an object.
type DriftPolicy int

const (
	// MustMatch objects have drifted if they are missing, or if one of their specified fields was edited.
	MustMatch DriftPolicy = iota
	// MustExist objects have drifted only if they are missing.
	MustExist
	// ManagedSeparately objects are reconciled by a separate step, and must not be created from ExpectedObject.Object.
	ManagedSeparately
)

// ObjectsOf returns the Object of each entry.
func ObjectsOf(expected []ExpectedObject) kube.Objects {
	return lists.Map(expected, func(e ExpectedObject) *unstructured.Unstructured { return e.Object })
}

// DisplayName returns an object's kind, namespace and name.
func DisplayName(object *unstructured.Unstructured) string {
	return object.GetKind() + " " + path.Join(object.GetNamespace(), object.GetName())
}

// ExpectedObjects returns the objects that the record, the images and the installed applications require, in creation
// order. It omits NodePools, the record and transient objects. It uses the fields Record, Image and PinnedImages of
// desired.
func ExpectedObjects(desired *state.Desired, installed []launch.Step) ([]ExpectedObject, error) {
	system, systemErr := SystemObjects(desired)
	// Which settings copies must exist depends on the revisions that the daemons run.
	system = lists.Filter(system, func(e ExpectedObject) bool { return e.Object.GetLabels()[settings.CopyLabel] == "" })
	applications, applicationsErr := applicationObjects(installed)
	return dropTransientAndDuplicates(slices.Concat(KubeadmObjects(), system, applications)), errors.Join(systemErr, applicationsErr)
}

// SystemObjects returns yurtadm's own configuration objects, the manifests of the cluster image and the pools'
// images, and the daemons with their settings copies.
func SystemObjects(desired *state.Desired) ([]ExpectedObject, error) {
	spec := desired.Record.Spec
	proxy, proxyErr := KubeProxyConfig(spec)
	nodes, nodesErr := NodesConfig(desired.SharedNodeConfig)
	// fixed are the objects that depend only on the subnets and the DNS domain, which never change after init.
	fixed, fixedErr := kube.ToUnstructured(NetworkConfig(spec), dnsService(spec))
	// managed are the ConfigMaps that change later. Other steps keep them up to date.
	managed, managedErr := kube.ToUnstructured(proxy, nodes, RevokedNodes())
	daemonObjects, daemonsErr := daemonsWithPinnedVersions(desired)
	copies, copiesErr := settingsCopies(desired)

	// A pool's image only adds missing objects, so an existing one may have the content of any earlier image.
	var poolManifests []image.Manifest
	for _, pinned := range desired.DistinctPinnedImages() {
		poolManifests = append(poolManifests, pinned.Image.Manifests...)
	}
	clusterObjects, clusterErr := DecodeManifests(desired.Image.Manifests)
	all, allErr := DecodeManifests(slices.Concat(desired.Image.Manifests, poolManifests))
	if err := errors.Join(proxyErr, nodesErr, fixedErr, managedErr, cmp.Or(clusterErr, allErr, daemonsErr, copiesErr)); err != nil {
		return nil, err
	}
	return slices.Concat(
		wrapExpected(fixed, ExpectedObject{DefinedBy: "yurtadm"}),
		wrapExpected(managed, ExpectedObject{DefinedBy: "yurtadm", DriftPolicy: ManagedSeparately}),
		wrapExpected(clusterObjects, ExpectedObject{DefinedBy: "the image"}),
		wrapExpected(slices.Concat(all[len(clusterObjects):], copies, daemonObjects), ExpectedObject{DefinedBy: "the image", DriftPolicy: MustExist}),
	), nil
}

func wrapExpected(objects kube.Objects, template ExpectedObject) []ExpectedObject {
	return lists.Map(objects, func(object *unstructured.Unstructured) ExpectedObject {
		template.Object = object
		return template
	})
}

// InstalledApplications renders the applications that are installed with their current files and variables. The
// record does not store the CPU architecture that was used, so each one is tried.
func InstalledApplications(ctx context.Context, desired *state.Desired) ([]launch.Step, error) {
	record := desired.Record
	if len(record.Launched) == 0 {
		return nil, nil
	}
	overrides := applicationOverridesOf(record)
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

// InstalledSteps returns a plan's applications and shell commands that have succeeded with their current files and
// variables.
func InstalledSteps(record *state.Record, plan *launch.Plan) []launch.Step {
	return lists.Filter(plan.Steps, func(step launch.Step) bool {
		done := record.FindLaunched(step.Name)
		return done != nil && done.InputsDigest == step.InputsDigest
	})
}

func applicationObjects(steps []launch.Step) (all []ExpectedObject, err error) {
	for _, step := range steps {
		add := func(text string, policy DriftPolicy) error {
			objects, err := kube.Decode(text)
			all = append(all, wrapExpected(objects, ExpectedObject{DefinedBy: "the application " + step.Name, Application: step.Name, DriftPolicy: policy})...)
			return err
		}
		if step.Chart != nil {
			err = add(step.Chart.CRDs, MustExist) // Helm never updates them.
		}
		if err = errors.Join(err, add(step.Manifest, MustMatch)); err != nil {
			return nil, fmt.Errorf("application %s: %w", step.Name, err)
		}
	}
	return all, nil
}

// dropTransientAndDuplicates filters the objects. An object that is defined twice keeps its first position and
// gets its last content. Its policy becomes MustExist, because either definition may have been applied last.
func dropTransientAndDuplicates(all []ExpectedObject) (kept []ExpectedObject) {
	positions := map[string]int{}
	for _, e := range lists.Filter(all, func(e ExpectedObject) bool { return !isTransient(e.Object) }) {
		key := client.ObjectKey{Namespace: cmp.Or(e.Object.GetNamespace(), metav1.NamespaceDefault), Name: e.Object.GetName()}
		id := e.Object.GroupVersionKind().GroupKind().String() + " " + key.String()
		if at, seen := positions[id]; !seen {
			positions[id], kept = len(kept), append(kept, e)
		} else if kept[at].DriftPolicy != ManagedSeparately {
			kept[at].Object, kept[at].DriftPolicy = e.Object, MustExist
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
