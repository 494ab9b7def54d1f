package nodelease

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

const (
	// trimPeriod is how soon a Lease that was created again, with its Node, is made small again.
	trimPeriod = time.Hour
	// renewTimeOnly is a set of managed fields, as the API server encodes it.
	renewTimeOnly = `{"f:spec":{"f:renewTime":{}}}`
)

// lease is also a patch, which fails if the Lease has changed since it was read.
type lease struct {
	watch.Meta `json:"-"`
	Metadata   struct {
		ResourceVersion string               `json:"resourceVersion"`
		ManagedFields   []managedFieldsEntry `json:"managedFields"`
	} `json:"metadata"`
}

type managedFieldsEntry struct {
	Manager    string          `json:"manager"`
	Operation  string          `json:"operation"`
	APIVersion string          `json:"apiVersion"`
	Time       time.Time       `json:"time"`
	FieldsType string          `json:"fieldsType"`
	Fields     json.RawMessage `json:"fieldsV1"`
}

// TrimManagedFields keeps the managedFields of the node's Lease small, until ctx ends. They are half of the Lease, which
// each renewal sends in both directions.
//
// One entry must stay, because its time is that of the last renewal by the API server's clock. Package renewal needs
// that to reject an old copy of a certificate.
func TrimManagedFields(ctx context.Context, api watch.Client, node string) {
	for retryDelay := 5 * time.Second; ; {
		delay := trimPeriod
		// A failure is not logged: it is normal while the node joins or is offline, and only costs traffic.
		if trim(ctx, api, node) != nil {
			delay, retryDelay = retryDelay, min(2*retryDelay, trimPeriod)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func trim(ctx context.Context, api watch.Client, node string) error {
	path := PathPrefix + url.PathEscape(node)
	current, err := watch.Get[lease](ctx, api, path)
	entries := current.Metadata.ManagedFields
	if err != nil || len(entries) == 0 || len(entries) == 1 && string(entries[0].Fields) == renewTimeOnly {
		return err
	}
	latest := slices.MaxFunc(entries, func(a, b managedFieldsEntry) int { return a.Time.Compare(b.Time) })
	latest.Fields = json.RawMessage(renewTimeOnly)
	current.Metadata.ManagedFields = []managedFieldsEntry{latest}
	return api.Patch(ctx, path, current)
}
