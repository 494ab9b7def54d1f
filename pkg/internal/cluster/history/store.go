package history

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// The ConfigMap that holds the history. It has its own namespace, because nodes may list the ConfigMaps of kube-system.
const (
	Namespace = "yurtadm-history"
	Name      = "yurtadm-history"
)

const (
	versionKey = "apiVersion"
	entriesKey = "entries.json.gz"
	apiVersion = "yurtadm.io/v1alpha1"
)

// The limits. The oldest entries are dropped to stay within them. docs/history.md lists them.
const (
	maxEntries    = 1000
	maxStoredSize = 512 << 10
	maxJSONSize   = 8 << 20
	// maxPools is how many pools one entry may name. The largest entry then fits, even with the longest names.
	maxPools = 4000
)

// UnreadableError reports a history that is corrupt, or has a newer format.
type UnreadableError struct{ cause, next string }

func (e *UnreadableError) Error() string {
	return "the history in ConfigMap " + Namespace + "/" + Name + " " + e.cause + "\n" + e.next
}

// Read returns the history. It is empty if no change has been recorded.
func Read(ctx context.Context, api client.Reader) (Entries, error) {
	_, entries, err := read(ctx, api)
	return entries, err
}

// read returns an unsaved ConfigMap if there is none.
func read(ctx context.Context, api client.Reader) (*corev1.ConfigMap, Entries, error) {
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Name}}
	if err := api.Get(ctx, client.ObjectKeyFromObject(stored), stored); err != nil {
		return stored, nil, client.IgnoreNotFound(err)
	}
	if version := stored.Data[versionKey]; version != "" && version != apiVersion {
		return nil, nil, &UnreadableError{fmt.Sprintf("has format %.40q, but this yurtadm supports %q", version, apiVersion), "use a newer yurtadm"}
	}
	entries, err := decode(stored.BinaryData[entriesKey])
	if err != nil {
		return nil, nil, &UnreadableError{"is corrupt: " + err.Error(), "to start a new history, run kubectl delete configmap -n " + Namespace + " " + Name}
	}
	return stored, entries, nil
}

func decode(data []byte) (entries Entries, err error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxJSONSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxJSONSize {
		return nil, errors.New("it is too large")
	}
	err = json.Unmarshal(text, &entries)
	return entries, err
}

// encode returns the newest entries that fit within the limits.
func encode(entries Entries) ([]byte, error) {
	entries = entries[max(len(entries)-maxEntries, 0):]
	for {
		text, err := json.Marshal(entries)
		if err != nil {
			return nil, err
		}
		var compressed bytes.Buffer
		writer := gzip.NewWriter(&compressed)
		if _, err := writer.Write(text); errors.Join(err, writer.Close()) != nil {
			return nil, errors.New("cannot compress the history")
		}
		switch {
		case len(text) <= maxJSONSize && compressed.Len() <= maxStoredSize:
			return compressed.Bytes(), nil
		case len(entries) == 1:
			return nil, errors.New("the entry is too large")
		}
		// Each try compresses everything again, so drop a tenth at once.
		entries = entries[max(len(entries)/10, 1):]
	}
}

// save adds an entry, or replaces the one with its ID. It retries until ctx ends if other commands write at the same time.
func save(ctx context.Context, api client.Client, entry Entry) error {
	for {
		err := trySave(ctx, api, entry)
		if !kube.IsConflictOrAlreadyExists(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait.Jitter(10*time.Millisecond, 10)):
		}
	}
}

func trySave(ctx context.Context, api client.Client, entry Entry) error {
	stored, entries, err := read(ctx, api)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.ID == entry.ID }); i >= 0 {
		entries[i] = entry
	} else {
		entries = append(entries, entry)
	}
	data, err := encode(dropOldNodeLogsEntries(entries))
	if err != nil {
		return err
	}
	stored.Data, stored.BinaryData = map[string]string{versionKey: apiVersion}, map[string][]byte{entriesKey: data}
	if stored.ResourceVersion != "" {
		return api.Update(ctx, stored)
	}
	if err := api.Create(ctx, stored); !apierrors.IsNotFound(err) {
		return err
	}
	if err := api.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}}); err != nil {
		return err
	}
	return api.Create(ctx, stored)
}
