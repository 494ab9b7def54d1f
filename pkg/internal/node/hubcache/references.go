package hubcache

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// The kubelet's directories in yurthub's disk cache. Apart from pods, the kubelet reads these resources one object at
// a time, so no list ever replaces their directories.
const (
	kubeletDir      = "kubelet"
	pods            = "pods.v1.core"
	secrets         = "secrets.v1.core"
	configMaps      = "configmaps.v1.core"
	serviceAccounts = "serviceaccounts.v1.core"
	claims          = "persistentvolumeclaims.v1.core"
	volumes         = "persistentvolumes.v1.core"
	attachments     = "volumeattachments.v1.storage.k8s.io"
	resourceClaims  = "resourceclaims.v1.resource.k8s.io"
)

// object identifies one of the kubelet's objects.
type object struct{ resource, namespace, name string }

func (o object) path(dir string) string {
	return filepath.Join(dir, kubeletDir, o.resource, o.namespace, o.name)
}

// references is what the cached pods refer to.
type references struct {
	// pods has each pod's UID.
	pods map[object]string
	// mentioned has every string in a pod or its storage, without a resource. That is more than its references, but it
	// misses none, also in fields of a later Kubernetes. Without a namespace, a string counts for all namespaces.
	mentioned map[object]bool
	// required has the Secrets and ConfigMaps of the pods that have not finished.
	required map[object]bool
}

// readReferences fails unless the cache has a complete list of pods.
func readReferences(dir string) (references, error) {
	refs := references{pods: map[object]string{}, mentioned: map[object]bool{}, required: map[object]bool{}}
	root := filepath.Join(dir, kubeletDir, pods)
	// While yurthub replaces a directory, the old one has backupPrefix.
	isReplacing := func() bool { return exists(filepath.Join(dir, kubeletDir, backupPrefix+pods)) }
	wasReplacing := isReplacing()
	err := walk(root, func(path string, entry fs.DirEntry) error {
		if entry.IsDir() {
			return nil
		}
		return refs.addPod(dir, object{pods, filepath.Base(filepath.Dir(path)), entry.Name()})
	})
	if err == nil && (wasReplacing || isReplacing() || len(refs.pods) == 0) {
		err = errors.New("the list of pods is incomplete")
	}
	if err != nil {
		return refs, err
	}
	for _, resource := range []string{claims, volumes} {
		err = errors.Join(err, walk(filepath.Join(dir, kubeletDir, resource), func(path string, entry fs.DirEntry) error {
			o := object{resource: resource, name: strings.TrimPrefix(entry.Name(), backupPrefix)}
			if resource == claims {
				o.namespace = filepath.Base(filepath.Dir(path))
			}
			if entry.IsDir() || !refs.mentions(o) {
				return nil
			}
			var storage struct {
				Spec map[string]any `json:"spec"`
			}
			err := readJSON(path, &storage)
			delete(storage.Spec, "claimRef")
			visitStrings(storage.Spec, "", "", func(_, _, value string) { refs.mentioned[object{name: value}] = true })
			return err
		}))
	}
	return refs, err
}

func (r references) addPod(dir string, o object) error {
	var pod struct {
		Metadata struct {
			Name string `json:"name"`
			UID  string `json:"uid"`
		} `json:"metadata"`
		Spec   map[string]any `json:"spec"`
		Status map[string]any `json:"status"`
	}
	if err := readJSON(o.path(dir), &pod); err != nil {
		return err
	}
	r.pods[o] = pod.Metadata.UID
	finished := pod.Status["phase"] == "Succeeded" || pod.Status["phase"] == "Failed"
	visitStrings([]any{pod.Spec, pod.Status}, "", "", func(parent, field, value string) {
		r.mentioned[object{namespace: o.namespace, name: value}] = true
		if parent == "volumes" && field == "name" { // The claim of an ephemeral volume is named POD-VOLUME.
			r.mentioned[object{namespace: o.namespace, name: pod.Metadata.Name + "-" + value}] = true
		}
		if resource := referencedResource(parent, field); resource != "" && !finished && value != "" {
			r.required[object{resource, o.namespace, value}] = true
		}
	})
	return nil
}

// referencedResource returns the resource that a field of a pod refers to, or "".
func referencedResource(parent, field string) string {
	switch parent + "." + field {
	case "secret.secretName", "secret.name", "secretRef.name", "secretKeyRef.name", "imagePullSecrets.name", "nodePublishSecretRef.name":
		return secrets
	case "configMap.name", "configMapRef.name", "configMapKeyRef.name":
		return configMaps
	}
	return ""
}

func (r references) mentions(o object) bool {
	return r.mentioned[object{namespace: o.namespace, name: o.name}] || r.mentioned[object{name: o.name}]
}

// isUnused reports whether an object is of a resource that the kubelet reads only for pods, and no pod needs it.
func (r references) isUnused(dir string, o object) bool {
	switch o.resource {
	case secrets, configMaps, serviceAccounts, claims, volumes, resourceClaims:
		return !r.mentions(o)
	case attachments:
		var attachment struct {
			Spec struct {
				Source struct {
					Volume string `json:"persistentVolumeName"`
				} `json:"source"`
			} `json:"spec"`
		}
		err := readJSON(o.path(dir), &attachment)
		volume := attachment.Spec.Source.Volume
		return err == nil && volume != "" && !r.mentions(object{name: volume})
	}
	return false
}

// visitStrings visits each string in decoded JSON, with the names of the two fields that contain it.
func visitStrings(value any, parent, field string, visit func(parent, field, value string)) {
	switch value := value.(type) {
	case string:
		visit(parent, field, value)
	case []any:
		for _, item := range value {
			visitStrings(item, parent, field, visit)
		}
	case map[string]any:
		for key, item := range value {
			visitStrings(item, field, key, visit)
		}
	}
}

// readJSON does not wrap its error, because walk ignores fs.ErrNotExist. A file that has disappeared is being
// replaced, and must not be skipped.
func readJSON[T any](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("read %s: %s", path, err.Error())
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
