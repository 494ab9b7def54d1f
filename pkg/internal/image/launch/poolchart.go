package launch

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/manifest"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	poolChartFormat = 1
	// poolValuesKey is the value under which templates find their pool.
	poolValuesKey = "yurtadm"
)

// PoolChart is one revision of a per-pool application. Its Helm release in a pool is made from this and the pool's
// own values.
type PoolChart struct {
	Format       int    `json:"format"`
	Name         string `json:"name"`
	Version      string `json:"version"`
	PoolSelector string `json:"poolSelector,omitempty"`
	// A chart has either Files or an Archive. ValuesFiles are in the order of `helm install --values`.
	Files       []ChartFileData `json:"files,omitempty"`
	Archive     []byte          `json:"archive,omitempty"`
	ValuesFiles []ChartFileData `json:"valuesFiles,omitempty"`
	// Containers are those of the cluster image that the chart may use.
	Containers []image.ContainerImage `json:"containers,omitempty"`
}

// ChartFileData is one file of a PoolChart.
type ChartFileData struct {
	Name string `json:"name"`
	Data []byte `json:"data"`
}

// Pool is what a template sees as .Values.yurtadm.pool.
type Pool struct {
	Name   string     `json:"name"`
	Site   string     `json:"site"`
	Labels labels.Set `json:"labels"`
}

// PoolNamespace returns the namespace of an application in a pool. One that would be too long, or have a dot, ends in a
// hash of the pool's name instead.
func PoolNamespace(application, pool string) string {
	name := application + "-" + pool
	if len(validation.IsDNS1123Label(name)) == 0 {
		return name
	}
	sum := sha256.Sum256([]byte(pool))
	return fmt.Sprintf("%.52s-%x", strings.ReplaceAll(name, ".", "-"), sum[:5])
}

// Revision returns a digest of the chart.
func (p *PoolChart) Revision() string {
	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode(p) // Every field can be encoded, and a hash never fails.
	return fmt.Sprintf("%.5x", sum.Sum(nil))
}

// Encode returns the chart as gzipped JSON.
func (p *PoolChart) Encode() ([]byte, error) {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	err := errors.Join(json.NewEncoder(writer).Encode(p), writer.Close())
	return compressed.Bytes(), err
}

// DecodePoolChart is the reverse of Encode.
func DecodePoolChart(data []byte) (*PoolChart, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(reader)
	if err != nil {
		return nil, err
	}
	var p PoolChart
	if err := json.Unmarshal(text, &p); err != nil {
		return nil, err
	}
	if p.Format != poolChartFormat {
		return nil, fmt.Errorf("it has the format %d, which needs a newer version of yurtadm and its daemon controller", p.Format)
	}
	return &p, nil
}

// Render returns the step that installs the chart in a pool. values are the pool's own, as a JSON object, or empty.
// kubernetes is the cluster's version. The step's manifest includes the hooks.
func (p *PoolChart) Render(pool Pool, values json.RawMessage, kubernetes string) (Step, error) {
	c, err := p.chartFor(pool, values)
	if err != nil {
		return Step{}, err
	}
	rendered, err := c.render(p.Name, kubernetes)
	if err != nil {
		return Step{}, err
	}
	step, objects := Step{Name: p.Name, Chart: c}, rendered.all()[len(rendered.crds):]
	if err := errors.Join(checkNamespaces(objects, c.Namespace), c.PostRender(objects)); err != nil {
		return Step{}, err
	}
	if c.CRDs, err = manifest.Encode(rendered.crds); err != nil {
		return Step{}, err
	}
	step.Manifest, err = manifest.Encode(objects)
	return step, err
}

func (p *PoolChart) chartFor(pool Pool, values json.RawMessage) (*Chart, error) {
	var own map[string]json.RawMessage
	if len(values) > 0 {
		if err := json.Unmarshal(values, &own); err != nil {
			return nil, fmt.Errorf("the pool's values must be a JSON object: %w", err)
		}
	}
	pool.Labels = labels.Merge(pool.Labels, nil) // A template cannot look up a key in null.
	described, err := json.Marshal(struct {
		Pool Pool `json:"pool"`
	}{pool})
	if err != nil {
		return nil, err
	}
	all := map[string]json.RawMessage{}
	maps.Copy(all, own)
	all[poolValuesKey] = described
	toHelm := func(file ChartFileData) *archive.BufferedFile {
		return &archive.BufferedFile{Name: file.Name, Data: file.Data}
	}
	c := &Chart{
		Namespace: PoolNamespace(p.Name, pool.Name), containers: p.Containers,
		files: lists.Map(p.Files, toHelm), archive: p.Archive, values: lists.Map(p.ValuesFiles, toHelm),
	}
	c.poolValues, err = json.Marshal(all)
	return c, err
}

// checkNamespaces rejects an object that would run outside the pool, and that every pool's release would claim.
func checkNamespaces(objects []manifest.Object, namespace string) error {
	for _, object := range objects {
		if other := object.GetNamespace(); other != "" && other != namespace {
			return fmt.Errorf("%s: %s %s has the namespace %s, but a per-pool application has its own in each pool: remove metadata.namespace, or move the object to a MANIFEST",
				object.Location(), object.GetKind(), object.GetName(), other)
		}
	}
	return nil
}

// allowPoolValues adds yurtadm's own value to a chart's JSON Schema, which may forbid unknown ones. It leaves a schema
// that it cannot read for Helm to report.
func allowPoolValues(schema []byte) []byte {
	var root, properties map[string]json.RawMessage
	if json.Unmarshal(schema, &root) != nil || json.Unmarshal(root["properties"], &properties) != nil || properties == nil {
		return schema
	}
	properties[poolValuesKey] = json.RawMessage("{}")
	root["properties"], _ = json.Marshal(properties) // Both consist of valid JSON.
	extended, _ := json.Marshal(root)
	return extended
}
