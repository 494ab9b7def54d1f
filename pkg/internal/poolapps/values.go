package poolapps

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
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

// ObservedValues returns the value of that field in an application's status, once it describes this Secret.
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
