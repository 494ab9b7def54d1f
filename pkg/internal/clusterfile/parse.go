package clusterfile

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
)

// StdinName is the file name in errors and warnings for a Clusterfile from standard input.
const StdinName = "<stdin>"

// Load parses the Clusterfile at path.
func Load(path string) (*Cluster, []Warning, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	return load(path, f, dir)
}

// LoadStdin parses a Clusterfile from standard input. Its paths are relative to the working directory.
func LoadStdin(stdin io.Reader) (*Cluster, []Warning, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, nil, err
	}
	return load(StdinName, stdin, dir)
}

func load(name string, in io.Reader, dir string) (*Cluster, []Warning, error) {
	data, err := io.ReadAll(io.LimitReader(in, maxFileSize+1))
	if err != nil {
		return nil, nil, err
	}
	return Parse(name, data, dir)
}

// Parse parses a Clusterfile. name is used in errors, and paths are relative to dir. It returns only the values in
// the file: apply flags, then call Default and Validate. It reads only the CA files of registries from the disk.
func Parse(name string, data []byte, dir string) (*Cluster, []Warning, error) {
	r := &reader{name: name, dir: dir, valueLines: map[any]int{}, kindLines: map[string]int{}}
	r.read(data)
	// Locations (such as "Clusterfile:14") differ only in their line number, so a shorter string is an earlier line.
	slices.SortStableFunc(r.warnings, func(a, b Warning) int {
		return cmp.Or(len(a.Location)-len(b.Location), cmp.Compare(a.Location, b.Location))
	})
	if err := r.problems.err(); err != nil {
		return nil, r.warnings, err
	}
	return &r.cluster, r.warnings, nil
}

// reader holds the state of one Parse.
type reader struct {
	name, dir string
	cluster   Cluster
	problems  problems
	warnings  []Warning

	// valueLines maps the address of each decoded value to its line.
	valueLines map[any]int
	// kindLines maps each kind to the line of its first document.
	kindLines map[string]int
	// isSealer is set if the current document has a sealer apiVersion.
	isSealer bool
	// valueCount and textSize are checked against maxValues and maxTextSize.
	valueCount, textSize int
}

// documentKind describes how to read one kind of document.
type documentKind struct {
	name string
	// versions lists the supported apiVersions, the current one first. Nil allows any.
	versions   []string
	repeatable bool
	read       func(*reader, *yaml.Node)
}

// sealerVersions returns the apiVersions of sealer, the cluster installer whose Clusterfiles yurtadm also reads.
func sealerVersions() []string {
	return []string{
		"sealer.io/v2", "sealer.io/v1", "sealer.cloud/v2", "sealer.cloud/v1", "sealer.com/v1alpha1",
		"sealer.aliyun.com/v2alpha1", "sealer.aliyun.com/v1alpha1", "zlink.aliyun.com/v1alpha1",
	}
}

// documentKinds returns the kinds in reading order: a Cluster's fields depend on the documents before it.
func documentKinds() []documentKind {
	// sealer checks only the kind, so its files also use sealer's apiVersion on Kubernetes documents.
	withSealer := func(versions ...string) []string { return append(versions, sealerVersions()...) }
	kubeadmVersions := withSealer(kubeadmVersion, "kubeadm.k8s.io/v1beta3", "kubeadm.k8s.io/v1beta2")
	return []documentKind{
		{kindKubeadm, kubeadmVersions, false, (*reader).readKubeadm},
		{kindKubelet, withSealer(kubeletVersion), false, (*reader).readKubelet},
		{kindKubeProxy, withSealer(kubeProxyVersion), false, (*reader).readKubeProxy},
		{kindConfig, withSealer(APIVersion), true, (*reader).readConfig},
		{kindApplication, withSealer(APIVersion), false, (*reader).readApplication},
		{kindCluster, withSealer(APIVersion), false, (*reader).readCluster},
		{"InitConfiguration", kubeadmVersions, false, (*reader).readInit},
		{"JoinConfiguration", kubeadmVersions, false, (*reader).readJoin},
		{"Plugin", nil, true, ignoreDocument("yurtadm does not run plugins, so use labels, taints or an application")},
		{"Infra", nil, true, ignoreDocument("yurtadm only uses existing hosts")},
		{"KubeadmConfig", nil, true, ignoreDocument("move its fields to a ClusterConfiguration or a KubeletConfiguration")},
	}
}

func kindNames() (names []string) {
	for _, kind := range documentKinds() {
		names = append(names, kind.name)
	}
	return names
}

func (r *reader) read(data []byte) {
	if len(data) > maxFileSize {
		r.problems.addf(r.name, "the file exceeds the limit of %d MiB: check that it is a Clusterfile", maxFileSize>>20)
		return
	}
	text, ok := r.decodeText(data)
	if !ok {
		return
	}
	roots, ok := r.parseDocuments(text)
	if !ok {
		return
	}
	kinds := documentKinds()
	byKind := map[string][]*yaml.Node{}
	for _, root := range roots {
		if kind, ok := r.identifyKind(resolveAlias(root), kinds); ok {
			byKind[kind] = append(byKind[kind], resolveAlias(root))
		}
	}
	if len(byKind[kindCluster]) == 0 && r.problems.err() == nil {
		r.problems.addf(r.name, "no document has kind: Cluster: add one, with apiVersion: %s", APIVersion)
	}
	for _, kind := range kinds {
		for _, root := range byKind[kind.name] {
			r.isSealer = slices.Contains(sealerVersions(), r.lookup(root, "apiVersion").Value)
			kind.read(r, root)
		}
	}
}

func (r *reader) identifyKind(root *yaml.Node, kinds []documentKind) (string, bool) {
	if root.Kind != yaml.MappingNode {
		r.failf(root.Line, "this is not a Clusterfile document, which starts with apiVersion: and kind:")
		return "", false
	}
	kind, version := r.lookup(root, "kind"), r.lookup(root, "apiVersion")
	names := kindNames()
	i := slices.Index(names, kind.Value)
	first, duplicate := r.kindLines[kind.Value]
	otherFormat := explainOtherFormat(version.Value, kind.Value)
	switch {
	case otherFormat != "" && (i < 0 || kinds[i].versions != nil):
		r.failf(version.Line, "%s", otherFormat)
	case kind.Value == "":
		r.failf(root.Line, "this document has no kind: add one such as kind: Cluster, or remove the --- above")
	case i < 0:
		r.failf(kind.Line, "the kind %q is unknown: %s", kind.Value, suggestChoice(kind.Value, names))
	case duplicate && !kinds[i].repeatable:
		r.failf(kind.Line, "duplicate %s document, the first is on line %d: merge the two", kind.Value, first)
	case version.Value == "" && kind.Value == kindCluster:
		r.failf(root.Line, "the Cluster has no apiVersion: add apiVersion: %s", APIVersion)
	case version.Value != "" && kinds[i].versions != nil && !slices.Contains(kinds[i].versions, version.Value):
		r.failf(version.Line, "this yurtadm does not support %s with apiVersion %q: %s", kind.Value, version.Value, versionHint(version.Value, kinds[i].versions[0]))
	default:
		r.kindLines[kind.Value] = kind.Line
		return kind.Value, true
	}
	return "", false
}

// lookup returns the value of a key, or an empty node.
func (r *reader) lookup(mapping *yaml.Node, key string) *yaml.Node {
	if mapping.Kind == yaml.MappingNode {
		for _, p := range r.pairs(mapping) {
			if p.key == key {
				return p.value
			}
		}
	}
	return &yaml.Node{}
}

func ignoreDocument(reason string) func(*reader, *yaml.Node) {
	return func(r *reader, root *yaml.Node) {
		name := r.lookup(r.lookup(root, "metadata"), "name")
		r.warnf(root.Line, "the %s %q has no effect: %s", r.lookup(root, "kind").Value, name.Value, reason)
	}
}

// location returns the location of a line, as "Clusterfile:14".
func (r *reader) location(line int) string { return fmt.Sprintf("%s:%d", r.name, line) }

func (r *reader) failf(line int, format string, args ...any) {
	r.problems.addf(r.location(line), format, args...)
}

func (r *reader) warnf(line int, format string, args ...any) {
	r.warnings = append(r.warnings, Warning{r.location(line), fmt.Sprintf(format, args...)})
}
