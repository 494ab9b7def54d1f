package cluster

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/yurtadm/yurtadm/pkg/internal/wipe"
)

// foundingFile holds the record until the API can, so that an interrupted init is finished with the
// settings that it began with.
const foundingFile = claimDir + "/founding.json"

// remember comes before any change to a host, so that reset can give it back as it was.
func remember(on []*machine) *step {
	return &step{
		Name: "note what is there", On: on,
		Done: func(_ context.Context, m *machine) (bool, error) { return m.claimed, nil },
		Do:   func(ctx context.Context, m *machine) error { return wipe.Remember(ctx, m.conn) },
	}
}

func (r *run) claim(planes []*machine) *step {
	if !r.founding() {
		planes = nil
	}
	var set fileSet
	data, encodeErr := r.record.encode()
	text, err := json.Marshal(data)
	set.add(foundingFile, 0o600, text, errors.Join(encodeErr, err))
	return writeFiles("claim", planes, func(*machine) *fileSet { return &set })
}

func (r *run) endFounding(planes []*machine) *step {
	return removeFile("hand the record to the cluster", planes, foundingFile)
}

func (c *Cluster) storeRecord() *step {
	return &step{
		Name: "store the cluster's record", On: wholeCluster(),
		Done: func(context.Context, *machine) (bool, error) { return c.recordIsStored() },
		Do:   func(ctx context.Context, _ *machine) error { return c.writeRecord(ctx) },
	}
}
