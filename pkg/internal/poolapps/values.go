package poolapps

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// valuesSecretType names the format: each key is an application's name, and has its values as a JSON object.
const valuesSecretType corev1.SecretType = "apps.yurtadm.io/values.v1"

// Values are one pool's own values as JSON objects, by application.
type Values = map[string]json.RawMessage

// ValuesSecret returns the Secret for a pool's values, with only its name set.
func ValuesSecret(pool string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "pool.values." + pool}}
}

// ListValues returns the values of the pools that have a Secret for them, by pool.
func ListValues(ctx context.Context, api client.Reader) (map[string]Values, error) {
	var secrets corev1.SecretList
	if err := api.List(ctx, &secrets, client.InNamespace(Namespace), client.HasLabels{apps.PoolLabel}); err != nil {
		return nil, fmt.Errorf("read the pools' values: %w", err)
	}
	all := map[string]Values{}
	for _, secret := range secrets.Items {
		values := Values{}
		for application, data := range secret.Data {
			values[application] = data
		}
		all[secret.Labels[apps.PoolLabel]] = values
	}
	return all, nil
}

// StoreValues replaces a pool's values. The Secret stays even if it is empty, so that the controller can tell removed
// values from a Secret that was deleted by mistake.
func StoreValues(ctx context.Context, api client.Client, pool string, values Values) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		secret := ValuesSecret(pool)
		_, err := controllerutil.CreateOrUpdate(ctx, api, secret, func() error {
			metav1.SetMetaDataLabel(&secret.ObjectMeta, apps.PoolLabel, pool)
			secret.Type, secret.Data = valuesSecretType, map[string][]byte{}
			for application, data := range values {
				secret.Data[application] = data
			}
			return nil
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("store the values of pool %s: %w", pool, err)
	}
	return nil
}

// ObservedValues returns what a PoolRelease's status.observedValues is once the controller has seen this Secret.
func ObservedValues(secret *corev1.Secret, application string) string {
	if len(secret.Data[application]) == 0 {
		return ""
	}
	return secret.ResourceVersion
}

// DescribePool returns what a chart's templates see of a pool.
func DescribePool(pool *openyurt.NodePool) launch.Pool {
	return launch.Pool{Name: pool.Name, Site: pool.Spec.Labels[nodeconfig.SiteLabel], Labels: pool.Labels}
}

// Scalars returns the texts and numbers in an application's values, the longest first.
func Scalars(values json.RawMessage) (scalars []string) {
	var mapping map[string]json.RawMessage
	var items []json.RawMessage
	var number json.Number
	var text string
	switch {
	case json.Unmarshal(values, &mapping) == nil:
		items = slices.Collect(maps.Values(mapping))
	case json.Unmarshal(values, &text) == nil:
		return []string{text}
	case json.Unmarshal(values, &number) == nil:
		return []string{number.String()}
	default:
		_ = json.Unmarshal(values, &items) // Otherwise it is a boolean.
	}
	scalars = slices.Concat(lists.Map(items, Scalars)...)
	slices.SortFunc(scalars, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return scalars
}

// HideValues replaces a pool's values in a message. The errors of schemas and of the API server quote them, and any may
// be a password. Hiding very short ones would make the message unreadable.
func HideValues(message string, values json.RawMessage) string {
	const minLength = 4
	var pairs []string
	for _, scalar := range lists.Filter(Scalars(values), func(scalar string) bool { return len(scalar) >= minLength }) {
		quoted := strconv.Quote(scalar)
		pairs = append(pairs, scalar, "(hidden)", quoted[1:len(quoted)-1], "(hidden)")
	}
	return strings.NewReplacer(pairs...).Replace(message)
}

// AwaitValuesObserved waits until the application's statuses in these pools describe their current values.
func (a Application) AwaitValuesObserved(ctx context.Context, api client.Reader, pools []daemons.Pool) error {
	return await.Until(ctx, "the daemon controller to observe the values of "+a.Name, daemons.ControllerTimeout, func(ctx context.Context) error {
		var secrets corev1.SecretList
		if err := cmp.Or(api.List(ctx, &secrets, client.InNamespace(Namespace), client.HasLabels{apps.PoolLabel}), a.ReadReleases(ctx, api, pools...)); err != nil {
			return err
		}
		names := sets.New(lists.Map(pools, func(pool daemons.Pool) string { return pool.Name })...)
		for i := range secrets.Items {
			pool := secrets.Items[i].Labels[apps.PoolLabel]
			if release := a.Releases[pool]; names.Has(pool) && release != nil && release.ObservedValues != ObservedValues(&secrets.Items[i], a.Name) {
				return errNotObserved
			}
		}
		return nil
	})
}
