package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// rewriteTimeout allows for a database of several GiB on a slow disk.
const rewriteTimeout = 10 * time.Minute

// Compact discards the history of all keys, and waits until the member on h has done so.
func Compact(ctx context.Context, h host.Host) error {
	return rewriteDatabase(ctx, h, "compact", func(ctx context.Context, client *clientv3.Client) error {
		status, err := client.Status(ctx, endpoint)
		if err == nil {
			_, err = client.Compact(ctx, status.Header.Revision, clientv3.WithCompactPhysical())
		}
		// The error "already compacted" counts as success: etcd returns it only after the member has finished the
		// earlier compaction.
		if errors.Is(err, rpctypes.ErrCompacted) {
			return nil
		}
		return err
	})
}

// Defragment shrinks the database of the member on h. That member serves no requests meanwhile, so the others
// must keep quorum, and leadership is transferred first.
func Defragment(ctx context.Context, h host.Host, health Health) error {
	memberStatus, err := GetStatus(ctx, h)
	if err != nil {
		return err
	}
	if err := health.CheckStop(memberStatus.MemberID); err != nil {
		return err
	}
	if err := TransferLeadership(ctx, h, health); err != nil {
		return err
	}
	return rewriteDatabase(ctx, h, "defragment", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Defragment(ctx, endpoint)
		return err
	})
}

func rewriteDatabase(ctx context.Context, h host.Host, verb string, do func(context.Context, *clientv3.Client) error) error {
	client, err := connect(ctx, h)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, rewriteTimeout)
	defer cancel()
	if err := do(ctx, client); err != nil {
		return fmt.Errorf("%s etcd: %w", verb, err)
	}
	return nil
}

// DisarmNoSpaceAlarm clears every member's NOSPACE alarm, through the voting member on via. Other alarms stay.
func DisarmNoSpaceAlarm(ctx context.Context, via host.Host) error {
	return retryChange(ctx, via, "etcd to disarm its NOSPACE alarm", changeTimeout, func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.AlarmList(ctx)
		if err != nil {
			return err
		}
		for _, alarm := range list.Alarms {
			if alarm.Alarm == etcdserverpb.AlarmType_NOSPACE {
				if _, err := client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
